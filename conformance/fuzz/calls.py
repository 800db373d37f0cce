"""Good requests, in which `$name` stands for something in the scene and `$n` for a new number."""

from tests.harness.dav import document

_DATE = "2030-03-04T10:00:00Z"
_WINDOW = {"position": 0, "limit": 5, "calculateTotal": True}
_PERSON = [{"name": "A", "email": "a@example.org"}]


def _new(type_, values, **more):
    return f"{type_}/set", {"create": {"k": values}} | more


def _patch(type_, id_, patch):
    return f"{type_}/set", {"update": {id_: patch}}


def _query(type_, filter_, sort=None, **more):
    order = {"sort": [{"property": sort, "isAscending": False}]} if sort else {}
    return f"{type_}/query", {"filter": filter_} | order | more


def _texts(names):
    return dict.fromkeys(names.split(), "a")


# fmt: off
JMAP = [
    _new("Mailbox", {"name": "m$n", "parentId": "$mailbox", "sortOrder": 1, "isSubscribed": True}),
    _patch("Mailbox", "$mailbox", {"name": "m$n", "shareWith": {"$bob": {"mayReadItems": True}}}),
    _query("Mailbox", {"name": "a", "parentId": "$mailbox", "role": "inbox"}, "name", **_WINDOW),
    ("Mailbox/changes", {"sinceState": "$state", "maxChanges": 1}),
    _new("Email", {"mailboxIds": {"$mailbox": True}, "keywords": {"a": True}, "receivedAt": _DATE,
                   "from": _PERSON, "subject": "a", "messageId": ["a$n@b"],
                   "attachments": [{"blobId": "$blob", "type": "a/b", "name": "a"}]}),
    _patch("Email", "$email", {"keywords/a": True, "mailboxIds/$mailbox": True}),
    ("Email/import", {"emails": {"k": {"blobId": "$blob", "mailboxIds": {"$mailbox": True},
                                       "receivedAt": _DATE}}}),
    ("Email/get", {"ids": ["$email"], "properties": ["header:To:asAddresses:all", "bodyValues"],
                   "bodyProperties": ["name"], "fetchAllBodyValues": True, "maxBodyValueBytes": 3}),
    ("Email/parse", {"blobIds": ["$blob"], "properties": ["subject"]}),
    _query("Email", _texts("text from body hasKeyword someInThreadHaveKeyword")
           | {"inMailbox": "$mailbox", "before": _DATE, "minSize": 1, "header": ["To", "a"]},
           "subject"),
    _query("Email", {"inMailboxOtherThan": ["$mailbox"]}, anchor="$email", anchorOffset=0),
    ("Email/queryChanges", {"sinceQueryState": "$state", "upToId": "$email", "maxChanges": 9}),
    ("SearchSnippet/get", {"filter": {"text": "hello"}, "emailIds": ["$email"]}),
    ("Blob/get", {"ids": ["$blob"], "properties": ["data", "digest:sha"], "offset": 1,
                  "length": 2}),
    ("Blob/upload", {"create": {"k": {"type": "a/b", "data": [
        {"data:asBase64": "QQ=="}, {"blobId": "$blob", "offset": 1, "length": 2}]}}}),
    ("Blob/lookup", {"typeNames": ["Email"], "ids": ["$blob"]}),
    _patch("Identity", "$identity", {"name": "a", "replyTo": _PERSON, "textSignature": "a"}),
    _new("EmailSubmission", {"identityId": "$identity", "emailId": "$email", "envelope": {
        "mailFrom": {"email": "alice@example.org", "parameters": {"HOLDFOR": "600"}},
        "rcptTo": [{"email": "bob@example.org"}]}}),
    _query("EmailSubmission", {"emailIds": ["$email"], "undoStatus": "final", "after": _DATE}),
    _patch("VacationResponse", "singleton", {"fromDate": _DATE, "subject": "a", "htmlBody": "a"}),
    _patch("SieveScript", "$script", {"name": "s$n"}),
    _query("SieveScript", {"name": "a"}, "name"),
    _new("AddressBook", {"name": "a$n", "description": "a", "sortOrder": 1}),
    _patch("ContactCard", "$card", {"name/full": "a", "created": _DATE}),
    _query("ContactCard", _texts("text uid kind hasMember email name/given")
           | {"createdAfter": _DATE}, "name/given"),
    _new("Calendar", {"name": "c$n", "color": "red", "timeZone": "Europe/Berlin", "sortOrder": 1,
                      "defaultAlertsWithTime": {"a$n": {"trigger": {"offset": "-PT5M"}}}}),
    _new("CalendarEvent", {"calendarIds": {"$calendar": True}, "uid": "u$n", "title": "a",
                           "utcStart": _DATE, "duration": "PT1H", "sequence": 1, "alerts": {
                               "a": {"trigger": {"@type": "AbsoluteTrigger", "when": _DATE}}}}),
    ("CalendarEvent/get", {"ids": ["$event"], "properties": ["utcStart"],
                           "recurrenceOverridesAfter": _DATE, "timeZone": "Asia/Tokyo"}),
    _query("CalendarEvent", _texts("text uid title")
           | {"after": "2030-01-01T00:00:00", "before": "2030-02-01T00:00:00"}, "start",
           expandRecurrences=True, timeZone="Asia/Tokyo"),
    ("Principal/getAvailability", {"id": "$alice", "utcStart": "2030-03-01T00:00:00Z",
                                   "utcEnd": _DATE}),
    _query("Principal", _texts("text email") | {"accountIds": ["a1"]}),
    _query("ShareNotification", {"after": _DATE, "objectType": "a", "objectAccountId": "a1"}),
    _new("FileNode", {"@type": "File", "name": "f$n", "blobId": "$blob", "mediaType": "a/b",
                      "modified": _DATE}, onExists="rename"),
    _new("FileNode", {"@type": "SymLink", "name": "f$n", "target": ["a"]}),
    _query("FileNode", _texts("text name nameMatch")
           | {"minSize": 1, "modifiedAfter": _DATE, "ancestorId": "$node"}, "name"),
    _query("Quota", {"name": "a"}),
    _query("ArchivedItem", {"text": "a", "@type": "Email", "archivedAtIsLessThan": _DATE}, "size"),
    _query("x:ArchivedItem", {"@type": "Email"}, **_WINDOW),
    _query("Activity", {"client": "a", "after": _DATE}, **_WINDOW),
    ("Account/rewind", {"to": "$now", "client": "a", "types": ["Email"], "dryRun": True}),
    _new("x:AppPassword", {"description": "a", "expiresAt": _DATE,
                           "allowedIps": {"192.0.2.0/24": True}}),
]
FOR_ADMINS = [
    _patch("x:Account", "$bobs", {"description": "a", "locale": "en_US", "timeZone": "Asia/Tokyo",
                                  "quotas/maxDiskQuota": 9999999,
                                  "aliases": {"0": {"name": "b$n", "domainId": "$domain"}}}),
    _query("x:Account", _texts("text name") | {"domainId": "$domain"}, **_WINDOW),
    _new("x:Domain", {"name": "d$n.example", "aliases": {"e$n.example": True},
                      "catchAllAddress": "bob@example.org"}),
    _new("x:MailingList", {"name": "l$n", "domainId": "$domain",
                           "recipients": {"bob@example.org": True}}),
    _new("x:Tenant", {"name": "t$n", "logo": "a", "quotas": {"maxAccounts": 1}}),
    _new("x:Role", {"description": "r$n", "enabledPermissions": {"sysAccountGet": True}}),
    _patch("x:DataRetention", "singleton", {"archiveDeletedItemsFor": 999999999,
                                            "maxChangesHistory": 9999}),
    _new("LegalHold", {"accountId": "$bobs", "matterId": "a", "fromDate": _DATE}),
    _query("LegalHold", {"matterId": "a", "accountId": "$bobs"}),
    _query("inbuxa:AuditEvent", _texts("text action targetKind targetId remoteIp")
           | {"after": _DATE, "actorId": "$bobs"}),
    _query("DeletedAccount", {"text": "a"}),
]

_FILES, _CALENDARS, _BOOKS = (
    f"/dav/{each}/alice@example.org" for each in ("files", "calendars", "contacts")
)
_ETAG = "<D:prop><D:getetag/></D:prop>"


def _set(properties):
    return f"<D:set><D:prop>{properties}</D:prop></D:set>"


HTTP = [
    ("PUT", f"{_FILES}/«p»$n", {"Content-Type": "«a/b»", "X-OC-Mtime": "«5»", "User-Agent": "«a»",
                                "If-None-Match": "«*»", "If": "(Not <«a:b»>)"}, "a"),
    ("GET", f"{_FILES}/«d»/«a»", {"Range": "bytes=«0»-«1»", "If-Range": "«a»"}, None),
    ("COPY", f"{_FILES}/d/a", {"Destination": f"{_FILES}/«c»$n", "Overwrite": "«T»"}, None),
    ("MKCOL", f"{_FILES}/«k»$n", {}, None),
    ("LOCK", f"{_FILES}/«l»$n", {"Timeout": "Second-«5»", "Depth": "«0»"}, document(
        "D:lockinfo", "<D:lockscope><D:shared/></D:lockscope><D:locktype><D:write/></D:locktype>"
        "<D:owner>«a»</D:owner>")),
    ("PROPPATCH", f"{_FILES}/d/a", {}, document("D:propertyupdate", _set(
        '<X:a b="«c»">«d»</X:a><Win32LastModifiedTime xmlns="urn:schemas-microsoft-com:">'
        "«Tue, 05 Mar 2024 10:00:00 GMT»</Win32LastModifiedTime>"))),
    ("MKCALENDAR", f"{_CALENDARS}/«k»$n/", {}, document("C:mkcalendar", _set(
        "<D:displayname>«a»</D:displayname><C:calendar-description>«a»</C:calendar-description>"
        '<calendar-order xmlns="http://apple.com/ns/ical/">«1»</calendar-order>'))),
    ("REPORT", f"{_CALENDARS}/default/", {}, document("D:sync-collection",
        "<D:sync-token>«»</D:sync-token><D:sync-level>«1»</D:sync-level>"
        f"<D:limit><D:nresults>«1»</D:nresults></D:limit>{_ETAG}")),
    ("REPORT", f"{_CALENDARS}/default/", {"Depth": "1"}, document("C:calendar-multiget",
        f"{_ETAG}<D:href>«{_CALENDARS}»/default/«a.ics»</D:href>")),
    ("REPORT", f"{_CALENDARS}/default/", {"Depth": "1"}, document("C:free-busy-query",
        '<C:time-range start="«20300101T000000Z»" end="«20300201T000000Z»"/>')),
    ("REPORT", f"{_BOOKS}/default/", {"Depth": "1"}, document("CR:addressbook-query",
        f'{_ETAG}<CR:filter><CR:prop-filter name="«UID»"><CR:text-match>«a»</CR:text-match>'
        "</CR:prop-filter></CR:filter><CR:limit><CR:nresults>«1»</CR:nresults></CR:limit>")),
    ("REPORT", "/dav/", {"Depth": "0"}, document("D:expand-property",
        '<D:property name="«a»" namespace="«urn:b»"/>')),
    ("PROPFIND", "/dav/principals/«alice@example.org»/", {"Depth": "«0»"}, None),
    ("POST", "/jmap/upload/«$account»/", {"Content-Type": "«a/b»"}, "a"),
    ("GET", "/jmap/download/«$account»/«$blob»/«a»?accept=«a/b»", {}, None),
    ("GET", "/jmap/session", {"Host": "«localhost»", "Origin": "«null»"}, None),
    ("GET", "/api/sends?accountId=«$account»", {}, None),
    ("GET", "/web/sign-in?next=«/web/»", {"Cookie": "«a»=«b»", "Accept-Language": "«en»"}, None),
]
"""What stands between « and » is varied."""

IMAP = [
    'SELECT «INBOX» (QRESYNC («1» «1» «1»:9))',
    'CREATE «m$n» (USE ())',
    'SUBSCRIBE «INBOX»',
    'LIST «""» «%» RETURN (STATUS (MESSAGES))',
    'STATUS «INBOX» (SIZE)',
    'APPEND INBOX («a») «" 5-Mar-2024 10:00:00 +0100"» «{4+}\r\nA: b»',
    'APPEND INBOX CATENATE (URL «"/INBOX/;UID=1"» TEXT «{4+}\r\nA: b»)',
    "UID FETCH «1»:* (BODY.PEEK[«1»]<«0».«9»> BODY.PEEK[HEADER.FIELDS («a»)]) (CHANGEDSINCE «1»)",
    "STORE «1» (UNCHANGEDSINCE «999») +FLAGS («a»)",
    "UID COPY «1» «Drafts»",
    "SEARCH HEADER «a» «b» FROM «a» BODY «a» TEXT «a» KEYWORD «a» LARGER «1» SINCE «5-Mar-2024»",
    "SEARCH OR UID «1» OR MODSEQ «1» OR OLDER «1» OR EMAILID «a» THREADID «a»",
    "SEARCH SENTON «5-Mar-2024»",
    "SORT (SUBJECT) «UTF-8» SUBJECT «a»",
    "SETMETADATA «INBOX» («/shared/a» «{1+}\r\nb»)",
    "GETMETADATA (MAXSIZE «9») INBOX («/shared/a»)",
    "SETACL INBOX «bob@example.org» «lr»",
    "GETQUOTAROOT «INBOX»",
    'ID ("name" «"a"» "version" «"b"»)',
]
# fmt: on
