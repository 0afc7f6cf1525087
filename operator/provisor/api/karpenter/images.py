"""A node class's family and image terms."""

from provisor.api.karpenter.findings import Fields
from provisor.api.wire import Body

DEFAULT, BOTTLEROCKET, AL2, CUSTOM = "AL2023", "Bottlerocket", "AL2", "Custom"
_FAMILIES = {name.lower(): name for name in (DEFAULT, BOTTLEROCKET, AL2, CUSTOM)}
_ONLY = f"only {', '.join(_FAMILIES.values())} images are launched"
_AL2_ENDS = "EKS publishes AL2 only up to Kubernetes 1.32, so on a later cluster use AL2023"
_TERM = {"id": "", "ssmParameter": "parameter", "name": "", "tags": "", "owner": ""}
_OLD_KEYS = {"aws::name": "name", "aws::owners": "owner"}
_OLD_IDS = ("aws-ids", "aws::ids")


def convert_image(fields: Fields, provider: Body, *, old: bool) -> str:
    """Returns the family, or "" for one that is not launched."""
    named, terms = fields.take("amiFamily", str), _old_terms(fields)
    alias = ""
    for each in fields.items("amiSelectorTerms"):
        if text := each.take("alias", str):
            alias, _, version = text.partition("@")
            if alias.lower() in _FAMILIES:
                provider["image"] = {"version": version or "latest"}
                each.kept("alias", "as family and image.version")
            else:
                each.lost("alias", f"{_ONLY}, not {alias}")
            continue
        term: Body = {}
        for name, as_name in _TERM.items():
            each.keep(name, term, as_name)
        terms.append(term)
    if terms:
        provider["image"] = _shortest(terms)
    family = _family(fields, named, alias, old=old, has_terms=bool(terms))
    if family == CUSTOM and alias.lower() in _FAMILIES:
        provider["image"]["family"] = _FAMILIES[alias.lower()]
    if family == AL2 and not terms:
        fields.changed("amiFamily", _AL2_ENDS)
    if family not in ("", DEFAULT):
        provider["family"] = family
    return family


def _family(fields: Fields, named: str | None, alias: str, *, old: bool, has_terms: bool) -> str:
    if named:
        if family := _FAMILIES.get(named.lower(), ""):
            fields.kept("amiFamily", "as family")
        else:
            fields.lost("amiFamily", f"{_ONLY}, not {named}; Custom takes any image with its user data")
        return family
    if alias:
        return _FAMILIES.get(alias.lower(), "")
    if old and not (has_terms or "userData" in fields):
        fields.changed("amiFamily", f"the old default, AL2, becomes {DEFAULT}")
        return DEFAULT
    family = AL2 if old else CUSTOM if has_terms and "userData" in fields else DEFAULT
    fields.changed("amiFamily", f"it is not stated, and {family} is taken")
    return family


def _old_terms(fields: Fields) -> list[Body]:
    if not (selector := dict(fields.take("amiSelector", dict) or {})):
        return []
    fields.changed("amiSelector", "becomes image.terms")
    if ids := [each.strip() for key in _OLD_IDS if key in selector for each in str(selector[key]).split(",")]:
        return [{"id": each} for each in ids]
    term = {name: str(selector.pop(key)) for key, name in _OLD_KEYS.items() if key in selector}
    owners = term.pop("owner", "").split(",")
    return [
        term | ({"tags": selector} if selector else {}) | ({"owner": e.strip()} if e else {}) for e in owners
    ]


def _shortest(terms: list[Body]) -> Body:
    if all(term.keys() == {"id"} for term in terms):
        return {"ids": [term["id"] for term in terms]}
    return terms[0] if len(terms) == 1 and terms[0].keys() == {"parameter"} else {"terms": terms}
