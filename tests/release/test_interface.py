"""Each release's flags and names still work, but for the changes that changes.py and the changelog list."""

import dataclasses
import functools
import importlib
import json
import re

import pytest

import bertsmith
from tests.release import changes, pin
from tests.release.changes import ABSENT, ITSELF, PRESENT, RELEASES, REQUIRED

FIXTURES = pin.ROOT / "tests/fixtures/releases"

every_release = pytest.mark.parametrize("release", RELEASES)


def name_of(change):
    return f"{change.release}-{change.owner}-{change.name}"


def pinned_interface(release):
    return json.loads((FIXTURES / release / "interface.json").read_text())


def flag_values(description):
    """Returns the values that a flag takes. Paths and lists are strings, as eafc993 called them."""
    values = description.partition(" ")[0]
    return {"STR"} if values in ("PATH", "PATHS", "LIST") else set(values.split("|"))


def flag_defaults(flags):
    return {name: text.partition(" ")[2].removeprefix("default: ") for name, text in flags.items()}


def parameter_defaults(parameters):
    """A parameter such as `*args` needs no value, so its default is ""."""
    defaults = {}
    for parameter in parameters:
        name, has_default, default = parameter.partition("=")
        if name != "*":
            defaults[name] = default if has_default or name.startswith("*") else REQUIRED
    return defaults


def positional_names(parameters):
    names = [parameter.partition("=")[0] for parameter in parameters]
    return names[: names.index("*")] if "*" in names else names


def find(path):
    """Returns what a path such as "bertsmith.modeling:BertConfig.to_dict" names today, or ABSENT."""
    module, name = path.split(":")
    try:
        return functools.reduce(getattr, name.split("."), importlib.import_module(module))
    except (ModuleNotFoundError, AttributeError):
        return ABSENT


def unlisted_differences(release, owner, pinned, today, *, may_require_more=False):
    """Compares two dictionaries of defaults. An optional flag or parameter may be added freely."""
    differences = []
    for name in {**pinned, **today}:
        expected = changes.expected_today(release, owner, name, pinned.get(name, ABSENT))
        found = today.get(name, ABSENT)
        is_added = expected == ABSENT and name not in pinned and (found != REQUIRED or may_require_more)
        became_optional = expected == REQUIRED and found != ABSENT
        if found != expected and not is_added and not became_optional:
            differences.append(f"{owner}: {name} should be {expected!r}, but is {found!r}")
    return differences


def differences_of_name(release, path, parameters):
    value = find(path)
    found = ABSENT if value is ABSENT else PRESENT
    expected = changes.expected_today(release, path, ITSELF, PRESENT)
    if found != expected:
        return [f"{path} should be {expected}, but is {found}"]
    if value is ABSENT or parameters is None:
        return []

    undocumented = changes.UNDOCUMENTED_PARAMETERS.get(path, ())
    pinned = [each for each in parameters if each.partition("=")[0] not in undocumented]
    today = [each for each in pin.parameters_of(value) if each.partition("=")[0] not in undocumented]
    defaults = parameter_defaults(today)
    # Only create_data makes a Summary, so that class may gain fields without a default.
    differences = unlisted_differences(
        release, path, parameter_defaults(pinned), defaults, may_require_more=path.endswith(":Summary")
    )
    order = [name for name in positional_names(pinned) if name in defaults]
    if positional_names(today)[: len(order)] != order:
        differences.append(f"{path} should begin with the positional parameters {order}")
    return differences


def changelog_since(release):
    """Returns the lines of the newest section that names the release before its first subheading."""
    sections = re.split(r"^## ", (pin.ROOT / "CHANGELOG.md").read_text(), flags=re.MULTILINE)
    for section in sections[1:]:
        introduction = section.partition("\n### ")[0]
        if release in introduction:
            return section.splitlines()
    return []


def test_every_pinned_release_is_listed():
    assert {path.parent.name for path in FIXTURES.glob("*/interface.json")} == set(RELEASES)


@every_release
def test_the_version_is_later_than_that_of_a_pinned_release(release):
    """Provenance and the check of Dask workers tell releases apart by their versions alone."""
    manifest = json.loads((FIXTURES / release / "records/train.manifest.json").read_text())
    pinned = [int(number) for number in manifest["versions"]["bertsmith"].split(".")]
    today = [int(number) for number in bertsmith.__version__.split(".")]
    assert today > pinned


@every_release
def test_its_flags_take_the_same_values_and_have_the_same_defaults(release):
    differences = []
    for command, pinned in pinned_interface(release)["commands"].items():
        today = pin.flags_of(command)
        differences += unlisted_differences(release, command, flag_defaults(pinned), flag_defaults(today))
        for name in pinned.keys() & today.keys():
            if refused := flag_values(pinned[name]) - flag_values(today[name]):
                differences.append(f"{command}: {name} no longer takes {sorted(refused)}")
    assert not differences, "\n".join(differences)


@every_release
def test_its_names_take_the_same_arguments(release):
    differences = []
    for path, parameters in pinned_interface(release)["names"].items():
        if path not in changes.UNDOCUMENTED_MEMBERS:
            differences += differences_of_name(release, path, parameters)
    assert not differences, "\n".join(differences)


@pytest.mark.parametrize("change", [*changes.ANNOUNCED, *changes.UNANNOUNCED], ids=name_of)
def test_a_listed_change_begins_from_what_its_release_had(change):
    interface = pinned_interface(change.release)
    if change.owner in interface["commands"]:
        pinned = flag_defaults(interface["commands"][change.owner])
    else:
        pinned = {ITSELF: PRESENT} | parameter_defaults(interface["names"][change.owner] or ())
    assert pinned.get(change.name, ABSENT) == change.old


@pytest.mark.parametrize("change", changes.ANNOUNCED, ids=name_of)
def test_the_changelog_announces_a_listed_change(change):
    assert change.words
    lines = changelog_since(change.release)
    is_announced = any(all(words in line for words in change.words) for line in lines)
    assert is_announced, f"One line of the changes since {change.release} must have all of {change.words}."


@pytest.mark.parametrize(
    ("release", "owner", "pinned", "today", "is_refused"),
    [
        ("a874dbb", "pretrain", {"precision": "float32"}, {"precision": ""}, False),
        ("eafc993", "pretrain", {"precision": "float32"}, {"precision": ""}, False),
        # A listed change exempts no other value, no removal, no other command and no later release.
        ("a874dbb", "pretrain", {"precision": "float32"}, {"precision": "float16"}, True),
        ("a874dbb", "pretrain", {"precision": "float32"}, {}, True),
        ("a874dbb", "predict", {"precision": "float32"}, {"precision": ""}, True),
        ("40138df", "pretrain", {"precision": "float32"}, {"precision": ""}, True),
        # A listed change must have happened.
        ("a874dbb", "pretrain", {"precision": "float32"}, {"precision": "float32"}, True),
        ("40138df", "predict", {}, {"extra": "1"}, False),
        ("40138df", "predict", {}, {"extra": REQUIRED}, True),
        ("40138df", "predict", {"extra": REQUIRED}, {"extra": ""}, False),
        ("40138df", "predict", {"extra": ""}, {"extra": REQUIRED}, True),
    ],
)
def test_only_the_listed_change_is_exempt(release, owner, pinned, today, is_refused):
    assert bool(unlisted_differences(release, owner, pinned, today)) == is_refused


def test_a_default_reads_the_same_in_each_form_of_options():
    @dataclasses.dataclass(kw_only=True)
    class Options:
        up_to_40138df: int | None = dataclasses.field(default=None, metadata={"default": 8, "usual": None})
        decided_later: int | None = dataclasses.field(default=None, metadata={"usual": 8})
        fixed: int = dataclasses.field(default=8, metadata={"usual": None})
        unset: int | None = dataclasses.field(default=None, metadata={"usual": None})

    assert pin.parameters_of(Options) == ["*", "up_to_40138df=8", "decided_later=8", "fixed=8", "unset=None"]
