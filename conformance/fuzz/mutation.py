"""Changes to an input that keep its form, which changes of single bytes seldom do."""

import orjson

STRETCHED = 16 * 1024, 64 * 1024
_VALUES = None, True, False, 0, -1, 1.5, 2**31, 2**63, 1e300, "", [], {}, [None], {"": {}}


def stretched(data, random):
    """With a short piece repeated to each size, to show up work that outgrows the input."""
    start = random.randrange(len(data))
    piece = data[start : start + random.choice((1, 1, 2, 3, 5, 8, 20))]
    # Both counts are even, so that the same quotes are open after them.
    counts = [size // len(piece) // 2 * 2 for size in STRETCHED]
    return [data[:start] + piece * count + data[start:] for count in counts]


def _places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def of_json(target, data, random, mutate):
    document = orjson.loads(data)
    holder, key = random.choice([*_places(document)] or [([None], 0)])
    other, other_key = random.choice([*_places(orjson.loads(random.choice(target.seeds)))])
    word, old = random.choice(target.words), holder[key]
    match random.randrange(8):
        case 0:
            del holder[key]
        case 1:
            holder[key] = random.choice(_VALUES)
        case 2 if isinstance(holder, dict):
            holder[str(other_key)] = other[other_key]
        case 3 if isinstance(holder, dict):
            holder[random.choice((word, f"{key}/{other_key}", key + word))] = holder.pop(key)
        case 4 | 5 if isinstance(old, str):
            holder[key] = mutate(old.encode()).decode(errors="ignore")
        case 6 if isinstance(old, str):
            at = random.randint(0, len(old))
            holder[key] = random.choice((word, old[:at] + word + old[at:]))
        case _:
            holder[key] = other[other_key]
    return orjson.dumps(document)


def of_lines(target, data, random, mutate):
    lines = data.splitlines(keepends=True) or [b""]
    at, other = random.randrange(len(lines)), random.choice(target.seeds).splitlines(keepends=True)
    name, colon, value = lines[at].rstrip(b"\r\n").partition(b":")
    other_name, _, other_value = random.choice(other).partition(b":")
    match random.randrange(7):
        case 0:
            del lines[at]
        case 1:
            lines.insert(at, random.choice(other))
        case 2:
            lines[at] = name + colon + other_value
        case 3:
            lines[at] = other_name + colon + value + b"\r\n"
        case 4 | 5:
            lines[at] = name + colon + mutate(value) + b"\r\n"
        case _:
            lines[at] = mutate(lines[at])
    return b"".join(lines)


BY_FORM = {"json": of_json, "lines": of_lines}
