"""Long content lines, as iCalendar (RFC 5545 §3.1) and vCard (RFC 6350 §3.2) both fold them."""


def folded(line: bytes) -> bytes:
    """In pieces of at most 75 bytes, none of which splits a character, and without its end."""
    pieces, start, room = [], 0, 75
    while len(line) - start > room:
        end = start + room
        while line[end] & 0xC0 == 0x80:
            end -= 1
        pieces.append(line[start:end])
        start, room = end, 74
    return b"\r\n ".join([*pieces, line[start:]])
