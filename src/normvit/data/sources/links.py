"""Follows the symbolic links inside an archive, as the file system would after unpacking."""

from collections.abc import Iterator, Mapping

from normvit.data.sources.names import span_below

# The most links that are followed in one path, as on Linux.
_MAX_HOPS = 40


def follow_links(
    files: Mapping[str, tuple[int, ...]], links: Mapping[str, str]
) -> Iterator[tuple[str, tuple[int, ...] | str]]:
    """Yield each path that an archive's symbolic links add, with its target's entry in `files`, or "" if broken."""
    names = sorted({*files, *links})
    pending = [(name, name, frozenset[str]()) for name in links]
    while pending:
        shown, stored, entered = pending.pop()
        target = _real_path(stored, links)
        inside = range(0) if target is None else span_below(names, target)
        if target is None or not inside:
            yield shown, files.get(target or "", "")
        elif target and target not in entered and not stored.startswith(f"{target}/"):
            pending += [(shown + names[i][len(target) :], names[i], entered | {target}) for i in inside]


def _real_path(name: str, links: Mapping[str, str]) -> str | None:
    """Resolve every link in a path. Return None if it leaves the archive or loops."""
    done, rest, hops = list[str](), name.split("/"), 0
    while rest:
        part = rest.pop(0)
        link = links.get("/".join([*done, part]))
        if (part == ".." and not done) or (link is not None and (link.startswith("/") or hops == _MAX_HOPS)):
            return None
        if link is not None:
            rest, hops = link.split("/") + rest, hops + 1
        elif part not in ("", "."):
            done = done[:-1] if part == ".." else [*done, part]
    return "/".join(done)
