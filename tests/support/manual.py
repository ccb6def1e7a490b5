from support.places import PROJECT


def example(page, language="python", number=0):
    """A block of code in a page of docs/, by default the first."""
    blocks = (PROJECT / "docs" / page).read_text().split(f"```{language}\n")[1:]
    return blocks[number].split("```")[0]
