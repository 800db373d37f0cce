"""The reports that every resource offers: RFC 3253 §3.8 and RFC 3744 §9."""

import re
from collections.abc import Awaitable, Callable, Sequence
from html import unescape

from aiohttp import web

from jmapd.dav.errors import DavError
from jmapd.dav.multistatus import Multistatus, describe, status_line, xml_answer
from jmapd.dav.request import Request
from jmapd.dav.resource import MAX_PROPERTIES, Resource, Wanted
from jmapd.dav.xml import CALDAV, DAV, Element, hrefs, is_name, tag, text_of
from storage.text import fold

MAX_REACHED = 10_000
"""The resources that one report looks at."""
MAX_EXPANDED_SIZE = 16 * 1024 * 1024

_HREF = re.compile("<D:href>([^<]*)</D:href>")
_SEARCHED = {
    DAV + "displayname": "Main address",
    CALDAV + "calendar-user-address-set": "Addresses",
}


def _wanted(body: Element) -> Wanted:
    return Wanted() if body.find(DAV + "prop") is None else Wanted.read(body)


async def _content(resource: Resource, name: str) -> str:
    """A live property's, as XML."""
    await type(resource).load([resource], Wanted({name: None}))
    content = resource.properties[name](resource) if name in resource.properties else None
    resource.unload()
    return content or ""


def _asked(parent: Element) -> dict[str, Element]:
    asked = {}
    for each in parent.iterchildren(DAV + "property"):
        name, namespace = each.get("name", ""), each.get("namespace", "DAV:")
        if not is_name(namespace, name):
            raise DavError(400, "Each property needs a proper name")
        asked[f"{{{namespace}}}{name}"] = each
    if len(asked) > MAX_PROPERTIES:
        raise DavError(400, f"Ask for at most {MAX_PROPERTIES} properties")
    return asked


class Reports:
    """For one request. `find` gives what is at a request's path, as far as the caller sees it."""

    def __init__(self, target: Resource, find: Callable[[Request], Awaitable[Resource]]) -> None:
        self._target, self._request, self._find = target, target.request, find
        self._reached = self._size = 0

    async def run(self, body: Element) -> web.StreamResponse:
        """`body` is one of `COMMON_REPORTS`."""
        handlers = {
            "expand-property": self._expand_property,
            "acl-principal-prop-set": self._acl_principal_prop_set,
            "principal-match": self._principal_match,
            "principal-property-search": self._principal_property_search,
            "principal-search-property-set": self._principal_search_property_set,
        }
        return await handlers[body.tag.removeprefix(DAV)](body)

    def _count(self, reached: int, size: int = 0) -> None:
        self._reached += reached
        self._size += size
        if self._reached > MAX_REACHED or self._size > MAX_EXPANDED_SIZE:
            description = f"A report takes in {MAX_REACHED} resources and {MAX_EXPANDED_SIZE} bytes"
            raise DavError(507, description, DAV + "number-of-matches-within-limits")

    async def _at(self, href: str) -> Resource | None:
        self._count(1)
        try:
            path = self._request.path_of(href)
            found = None if path is None else await self._find(self._request.at(path))
        except DavError:
            return None
        return found if found and found.exists else None

    async def _below(self, resource: Resource) -> list[Resource]:
        """Its members, at any depth."""
        found, waiting = list[Resource](), [resource.href]
        while waiting:
            parent = await self._at(waiting.pop())
            members = await parent.members() if parent else ()
            self._count(len(members))
            found += members
            waiting += (each.href for each in members if each.is_collection)
        return found

    async def _principals(self, *, anywhere: bool = False) -> Sequence[Resource]:
        """The principals at or below the target."""
        index = await self._at(self._request.href("principals"))
        assert index
        return [
            p for p in await index.members() if anywhere or p.href.startswith(self._target.href)
        ]

    async def _answer(self, resources: Sequence[Resource], body: Element) -> web.StreamResponse:
        answer = Multistatus(self._request)
        await answer.add(resources, _wanted(body))
        return await answer.finish()

    async def _expanded(self, resource: Resource, parent: Element) -> str:
        asked, expanded = _asked(parent), {}
        for name, each in asked.items():
            if len(each) and name not in resource.dead:
                parts = _HREF.split(await _content(resource, name))
                for at in range(1, len(parts), 2):
                    parts[at] = await self._response(unescape(parts[at]), each)
                if len(parts) > 1:
                    expanded[name] = tag(name, "".join(parts))
        wanted = Wanted(dict.fromkeys(asked))
        await type(resource).load([resource], wanted)
        # What is dead hides what is live.
        resource.dead = {**resource.dead, **expanded}
        text = describe(resource, wanted)
        resource.unload()
        self._count(1, len(text))
        return text

    async def _response(self, href: str, parent: Element) -> str:
        if resource := await self._at(href):
            return await self._expanded(resource, parent)
        return tag(DAV + "response", hrefs([href]) + status_line(404))

    async def _expand_property(self, body: Element) -> web.StreamResponse:
        members = await self._target.members() if self._request.depth(0) else ()
        responses = [await self._expanded(each, body) for each in (self._target, *members)]
        return xml_answer(207, DAV + "multistatus", "".join(responses))

    async def _acl_principal_prop_set(self, body: Element) -> web.StreamResponse:
        named = set(map(unescape, _HREF.findall(await _content(self._target, DAV + "acl"))))
        principals = await self._principals(anywhere=True)
        return await self._answer([each for each in principals if each.href in named], body)

    async def _principal_match(self, body: Element) -> web.StreamResponse:
        ours = [each for each in await self._principals(anywhere=True) if each.is_callers]
        if (naming := body.find(f"{DAV}principal-property/*")) is None:
            if body.find(DAV + "self") is None:
                raise DavError(400, "Give either self or a principal-property")
            return await self._answer(
                [p for p in ours if p.href.startswith(self._target.href)], body
            )
        named = {each.href for each in ours}
        matching = [
            each
            for each in await self._below(self._target)
            if named.intersection(map(unescape, _HREF.findall(await _content(each, naming.tag))))
        ]
        return await self._answer(matching, body)

    async def _principal_property_search(self, body: Element) -> web.StreamResponse:
        searches = [
            (each.tag, fold(text_of(search.find(DAV + "match"))))
            for search in body.iterfind(DAV + "property-search")
            for each in search.iterfind(f"{DAV}prop/*")
        ]
        if len(searches) > MAX_PROPERTIES:
            raise DavError(400, f"Search at most {MAX_PROPERTIES} properties")
        combine = any if body.get("test") == "anyof" else all
        anywhere = body.find(DAV + "apply-to-principal-collection-set") is not None
        matching = []
        for each in await self._principals(anywhere=anywhere):
            texts = {
                name: fold(unescape(re.sub("<[^>]*>", " ", await _content(each, name))))
                for name in _SEARCHED
            }
            if combine(name in texts and text in texts[name] for name, text in searches):
                matching.append(each)
        if (asked := body.find(DAV + "prop")) is not None and not len(asked):
            # The caldav library names the properties after that element, not inside it.
            asked.extend(list(asked.itersiblings()))
        return await self._answer(matching, body)

    async def _principal_search_property_set(self, _: Element) -> web.StreamResponse:
        listed = (
            tag(DAV + "prop", tag(name)) + tag(DAV + "description", text, **{"xml:lang": "en"})
            for name, text in _SEARCHED.items()
        )
        content = "".join(tag(DAV + "principal-search-property", each) for each in listed)
        return xml_answer(200, DAV + "principal-search-property-set", content)
