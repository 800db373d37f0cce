"""Results as Markdown tables."""


def figure(number):
    return f"{number:,.{2 if number < 10 else 1 if number < 100 else 0}f}"


def judged(number, is_met):
    """A figure that misses its target is bold."""
    return figure(number) if is_met else f"**{figure(number)}**"


def print_table(heads, rows):
    print("|", " | ".join(heads), "|")
    print("|---|" + "---:|" * (len(heads) - 1))
    for row in rows:
        cells = ["" if c is None else c if isinstance(c, str) else figure(c) for c in row]
        print("|", " | ".join(cells), "|")
    print(flush=True)
