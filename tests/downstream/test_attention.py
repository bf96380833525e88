import sys
from xml.etree import ElementTree

import matplotlib
import matplotlib.image
import numpy as np
import pytest
from fontTools.ttLib import TTFont
from matplotlib import font_manager

from bertsmith.downstream.attention import Attention, attention
from bertsmith.errors import BertsmithError
from tests.formats.models import reference

pytestmark = pytest.mark.filterwarnings("error:Glyph .* missing")


def uniform(tokens, layers=1, heads=1):
    return Attention(tokens, np.full((layers, heads, len(tokens), len(tokens)), 1 / len(tokens)))


def drawn_texts(found, folder, **choices):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        found.draw(folder / "heads.svg", **choices)
    return [element.text for element in ElementTree.parse(folder / "heads.svg").findall(".//{*}text")]


@pytest.fixture
def chinese_font(tmp_path):
    """A font that has 北, drawn as an A."""
    font = TTFont(font_manager.findfont("DejaVu Serif"))
    for table in font["cmap"].tables:
        if table.isUnicode():
            table.cmap[ord("北")] = "A"
    for record in font["name"].names:
        record.string = "Test North"
    font.save(path := str(tmp_path / "north.ttf"))
    return path


def test_probabilities_follow_the_formula(model):
    found = attention(model, "The [MASK] sat", "北京")
    tokens = " ".join(found.tokens)
    assert tokens == "[CLS] the [MASK] sat [SEP] 北 京 [SEP]"
    np.testing.assert_allclose(found.probabilities, reference(model, tokens).attention, atol=1e-5)


def test_a_row_is_the_token_that_looks(tmp_path):
    all_look_at_the_first = np.tile(np.eye(6)[0], (1, 1, 6, 1))
    Attention(list("abcdef"), all_look_at_the_first).draw(tmp_path / "heads.png")
    pixels = matplotlib.image.imread(tmp_path / "heads.png")[:170]  # Above the legend.
    rows, columns = np.nonzero(np.abs(pixels - matplotlib.colormaps["Blues"](1.0)).max(-1) < 0.01)
    assert np.ptp(rows) / np.ptp(columns) == pytest.approx(6, abs=0.5)


@pytest.mark.parametrize(("name", "start"), [("a.PNG", b"\x89PNG"), ("new/a.pdf", b"%PDF")])
def test_the_command_writes_a_picture(name, start, cli, run, tmp_path):
    assert (
        "[CLS] the cat [SEP]" in cli("attention", "The cat", checkpoint=run, output_file=tmp_path / name).out
    )
    assert (tmp_path / name).read_bytes().startswith(start)


def test_chosen_panels_and_tokens_that_look_like_markup(tmp_path):
    tokens = [r"$\frac$", "<b>&", "-->"]
    texts = drawn_texts(uniform(tokens, 3, 2), tmp_path, layers="-1,0", heads=[1])
    assert [text for text in texts if text.startswith("layer")] == ["layer 2, head 1", "layer 0, head 1"]
    assert [texts.count(token) for token in tokens] == [4, 4, 4]


@pytest.mark.parametrize("installed", [True, False])
def test_a_font_that_has_the_characters_is_used(installed, chinese_font, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [__file__, chinese_font] * installed)
    texts = drawn_texts(uniform(["a", "北", "京"]), tmp_path, font_file=None if installed else chinese_font)
    assert {"a", "北", "U+4EAC"} <= set(texts)
    assert "No font on this machine has 京," in caplog.text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"output_file": "a.jpg"}, ".png, .svg or .pdf"),
        ({"heads": "0,two"}, "--heads is 0,two, but the model has 2"),
        ({"font_file": __file__}, "is not a font"),
        ({"font_file": "memory://fonts/absent.ttf"}, "memory://fonts/absent.ttf: No such file"),
        ({"font_file": "absent.ttf"}, "absent.ttf: No such file"),
        ({"text": " "}, "no tokens"),
    ],
)
def test_refusals(flags, message, cli, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert message in cli("attention", checkpoint=run, status=1, **{"text": "cat"} | flags).err
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_a_picture_too_large_to_read_is_refused(tmp_path):
    with pytest.raises(BertsmithError, match="choose fewer --layers and --heads"):
        uniform(["word"] * 60, 12, 12).draw(tmp_path / "heads.png")


def test_without_matplotlib_the_extra_is_named(cli, run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "'.[plot]'" in cli("attention", "cat", checkpoint=run, status=1).err
