"""Reading CUDA_VISIBLE_DEVICES (the mask) as CUDA does, and explaining what it or MIG hides."""

from livefit.gpus.facts import RESTART, Card, Facts, Finding


def mask_entries(mask: str | None, count: int) -> list[str]:
    """Return, for each of the `count` visible GPUs, the mask entry that selects it alone."""
    entries = map(str, range(count)) if mask is None else mask.split(",")
    return [entry.strip() for entry in entries][:count]


def read_mask(mask: str | None, cards: list[Card]) -> tuple[list[Card], str]:
    """Return the cards that the mask leaves visible, and the entry at which CUDA stops, if any."""
    if mask is None:
        return cards, ""
    visible: list[Card] = []
    for entry in map(str.strip, mask.split(",")):
        if entry.startswith("MIG-"):  # a slice of a card, whose own figures do not apply to it
            exists = any(_may_have_instance(card, entry) for card in cards)
            matches: list[Card] = [{"name": "MIG instance", "uuid": entry}] if exists else []
        elif entry.startswith("GPU-"):  # a UUID may be cut short while it stays unique
            matches = [card for card in cards if card["uuid"].startswith(entry)]
        else:
            matches = cards[int(entry) : int(entry) + 1] if entry.isdecimal() else []
        if len(matches) != 1:
            return visible, entry
        if matches[0] in visible:
            return [], entry
        visible += matches
    return visible, ""


def name_gpus(mask: str | None, order: str | None, cards: list[Card]) -> list[str]:
    """Return names that are equal for two processes only if they see the same GPUs.

    `order` is the value of CUDA_DEVICE_ORDER.
    """
    uuids = [card["uuid"] for card in read_mask(mask, cards)[0]]
    # CUDA numbers different models from the fastest, while NVML always uses PCI bus order.
    is_alike = order == "PCI_BUS_ID" or len({card["name"] for card in cards}) == 1
    has_numbers = any(entry.strip().isdecimal() for entry in (mask or "").split(","))
    if uuids and (is_alike or not has_numbers):
        return uuids
    return [f"mask {mask!r}", *(card["uuid"] for card in cards)]


def masked(facts: Facts) -> Finding | None:
    visible, stop = read_mask(facts.mask, facts.cards)
    if facts.mask is None or (visible and stop in ("", "-1")):
        return None
    shown, count = f"CUDA_VISIBLE_DEVICES={facts.mask!r}", len(facts.cards)
    fix = f"livefit never widens a mask. If these GPUs are yours to use, run this, and {RESTART}:"
    if stop in ("", "-1") and facts.has_gpu and not facts.visible:
        return Finding("mask", f"{shown} hides every GPU.", fix, "unset CUDA_VISIBLE_DEVICES")
    if not facts.cards or stop in ("", "-1"):
        return None
    examples = ["0"]
    if read_mask(stop, facts.cards)[0]:
        problem = f"GPU {stop} twice"
    elif stop.startswith("MIG-"):
        problem = f"a MIG instance that does not exist here, {stop} (a restart removes them all)"
        examples = [each for card in facts.cards for each in card.get("instances") or []][:1]
    else:
        problem = f"GPU {stop}, but the machine has {count} (numbered from 0)"
    effect = "ignores it and all after it" if visible else "shows no GPU"
    named = [card["uuid"] for card in visible] or examples or ["0"]
    return Finding(
        "mig" if stop.startswith("MIG-") else "mask",
        f"{shown} names {problem}, so CUDA {effect}.",
        f"Name those that are yours to use (nvidia-smi -L lists them), and {RESTART}:",
        f"export CUDA_VISIBLE_DEVICES={','.join(named)}",
        is_fault=not (visible or facts.works),
    )


def empty_mig(facts: Facts) -> Finding | None:
    """Report a card in MIG mode that has no instances, since CUDA can use only those."""
    cards, stop = read_mask(facts.mask, facts.cards)
    if stop.startswith("MIG-") and not any(card.get("instances") for card in facts.cards):
        cards = facts.cards  # no other id would do either
    empty = [card for card in cards if card.get("is_mig") and card.get("instances") == []]
    if not empty or (len(empty) < len(cards) and facts.visible and not facts.works):
        return None
    name, uuid = empty[0]["name"], empty[0]["uuid"]
    mask = " The id in CUDA_VISIBLE_DEVICES is stale, so replace it." * stop.startswith("MIG-")
    return Finding(
        "mig",
        f"{name} ({uuid[:12]}) is in MIG mode, but shows no instance, so CUDA cannot use it. "
        "A restart keeps the mode and removes the instances.",
        "In a job or a container, ask for an instance. Otherwise turn MIG off, with `sudo "
        f"nvidia-smi -i {uuid} -mig 0`, or make one of a profile from `nvidia-smi mig -lgip`."
        f"{mask} To make an instance:",
        f"sudo nvidia-smi mig -i {uuid} -cgi PROFILE -C",
        is_fault=not facts.works,
    )


def _may_have_instance(card: Card, entry: str) -> bool:
    if (instances := card.get("instances")) is None:
        return True
    if entry.startswith(f"MIG-{card['uuid']}/"):  # the older form, which counts within a card
        return bool(instances)
    return any(instance.startswith(entry) for instance in instances)
