"""Reading XML as nested dicts, in the layout of the xmltodict library."""

from typing import Any
from xml.parsers import expat

from gym_plugins.environments.structured_outputs.outcome import MAX_DEPTH, TOO_DEEP


def read_xml(text: str) -> dict[str, Any]:
    """Parse XML into `{root: content}`.

    An element's content is its text, None if it is empty, or a dict: children by tag (a list where a tag repeats),
    attributes as `@name`, and any text as `#text`.

    Raises `ValueError` for invalid XML, and for a declared entity, which could expand without bound or name a file.
    """
    document: dict[str, Any] = {}
    unclosed: list[tuple[dict[str, Any], list[str]]] = [(document, [])]

    def start(tag: str, attributes: dict[str, str]) -> None:
        if len(unclosed) > MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        unclosed.append(({f"@{name}": value for name, value in attributes.items()}, []))

    def end(tag: str) -> None:
        members, pieces = unclosed.pop()
        words = "".join(pieces).strip()
        if members and words:
            members["#text"] = words
        content = members or words or None
        siblings = unclosed[-1][0]
        if tag not in siblings:
            siblings[tag] = content
        elif isinstance(siblings[tag], list):
            siblings[tag].append(content)
        else:
            siblings[tag] = [siblings[tag], content]

    def refuse_entity(*declaration: Any) -> None:
        raise ValueError("entities may not be declared")

    parser = expat.ParserCreate("utf-8")
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler = lambda piece: unclosed[-1][1].append(piece)
    parser.EntityDeclHandler = refuse_entity
    try:
        parser.Parse(text.encode(), True)
    except expat.ExpatError as error:
        raise ValueError(str(error)) from None
    return document
