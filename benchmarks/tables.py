"""Markdown tables, printed a row at a time."""


def row(*cells):
    print("|", " | ".join(str(cell).replace("|", r"\|") for cell in cells), "|", flush=True)


def heading(*names):
    print(f"\n| {' | '.join(names)} |\n|---{'|--:' * (len(names) - 1)}|")
