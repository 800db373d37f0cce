"""PatchObject, RFC 8620 §5.3."""

from capabilities.core.wire import Json
from storage.errors import Refusal

_MAX_DEPTH = 32
_ABSENT = object()


def split_pointer(pointer: str) -> list[str]:
    """RFC 6901 §4, without the leading slash."""
    return [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")]


def patched_properties(patch: Json) -> set[str]:
    return {split_pointer(pointer)[0] for pointer in patch}


def apply_patch(record: Json, patch: Json) -> Json:
    """The new value of each top-level property that the patch changes. Null means its default."""
    paths = {tuple(split_pointer(pointer)): value for pointer, value in patch.items()}
    result: Json = {}
    copies = {id(result)}
    for path, value in paths.items():
        if len(path) > _MAX_DEPTH:
            raise _bad(path[:1], f"is more than {_MAX_DEPTH} levels deep")
        if any(path[:length] in paths for length in range(1, len(path))):
            raise _bad(path, "is inside another path of the same patch")
        if len(path) == 1:
            result[path[0]] = value
            continue
        result.setdefault(path[0], record.get(path[0]))
        parent = result
        for step in path[:-1]:
            child = parent.get(step)
            if not isinstance(child, dict):
                raise _bad(path, "does not lead into an existing object")
            if id(child) not in copies:
                child = parent[step] = dict(child)
                copies.add(id(child))
            parent = child
        if value is None:
            parent.pop(path[-1], None)
        else:
            parent[path[-1]] = value
    return {name: new for name, new in result.items() if differs(record.get(name, _ABSENT), new)}


def open_to_sharees(record: Json, patch: Json) -> Json:
    """A patch may add the first sharee by its path, though `shareWith` is null until then."""
    if any(path.startswith("shareWith/") for path in patch):
        return record | {"shareWith": record["shareWith"] or {}}
    return record


def differs(old: object, new: object) -> bool:
    # Python holds 1 equal to True; JSON does not.
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() != new.keys() or any(differs(old[key], new[key]) for key in old)
    return old != new or isinstance(old, bool) != isinstance(new, bool)


def _bad(path: tuple[str, ...], problem: str) -> Refusal:
    return Refusal("invalidPatch", f"The path {'/'.join(path)} {problem}", properties=[path[0]])
