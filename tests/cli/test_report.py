"""The page of `bench --report`."""

import itertools
import os
import re
import subprocess
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import pytest
from harness import DIGITS, ROOT, normal, parse


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tree = TreeBuilder()
        self.feed(path.read_text("utf-8"))
        self.root = self.tree.close()
        self.text = "".join(self.root.itertext())

    def handle_starttag(self, tag, attributes):
        self.tree.start(tag, dict(attributes))
        if tag == "meta":
            self.tree.end(tag)

    def handle_endtag(self, tag):
        assert self.tree.end(tag).tag == tag

    def handle_data(self, data):
        self.tree.data(data)

    def all(self, path):
        return self.root.findall(".//" + path)


def percent(element, *keys):
    return [float(element.get(key).rstrip("%")) for key in keys]


@pytest.mark.parametrize(("target", "code"), [("cpu", "ret"), ("cuda", ".visible .entry"), ("vulkan", "void main()")])
def test_the_page_has_each_kernel_and_stands_alone(rlxc, target, code):
    results = rlxc.json("bench", DIGITS / "digits.onnx", "--runs=1", "--report=r.html", *rlxc.use(target))
    page = Page(rlxc.folder / "r.html")
    for row, kernel in zip(page.all("details"), results["kernels"], strict=True):
        cells = [cell.text for cell in row.find("summary")]
        assert (cells[1], cells[4], cells[5]) == (kernel["name"], f"{kernel['ms']:.3f}", str(kernel["calls"]))
        assert {item.text for item in row.iter("li")} == set(kernel["sources"]) - {""}
        assert code in row.find("pre").text
    assert len(page.all("circle")) == sum(kernel["gflops"] > 0 for kernel in results["kernels"]) > 0
    assert "not the hardware's limits" in page.text

    assert len(page.all("rect")) == results["dispatches"]
    for slot in page.all("svg[@class='slot']"):
        bars = sorted(percent(bar, "x", "width") for bar in slot.iter("rect"))
        assert all(x + width <= following for (x, width), (following, _) in itertools.pairwise(bars))

    places = {"#" + element.get("id") for element in page.all("*[@id]")}
    assert {link.get("href") for link in page.all("*[@href]")} <= places
    assert not page.all("script") and not page.all("*[@src]") and "url(" not in page.root.find("head/style").text


def test_a_dot_lies_at_its_rates_under_the_given_roof(rlxc):
    model = rlxc.save(parse("g (float[64, 64] x) => (float[64, 64] y) { y = MatMul(x, w) }", w=normal(64, 64)))
    (kernel,) = rlxc.json("bench", model, "--runs=1", "--report=r.html", "--ceilings=1000,10")["kernels"]
    page = Page(rlxc.folder / "r.html")
    assert "1000 GFLOP/s and 10.0 GB/s: as given" in page.text

    def read_off(place, key, anchor):
        ticks = [tick for tick in page.all(f"text[@text-anchor='{anchor}']") if re.fullmatch(r"[\d.e+-]+", tick.text)]
        (first,), (second,) = (percent(tick, key) for tick in ticks[:2])
        return float(ticks[0].text) * 10 ** ((place - first) / (second - first))

    dot, ridge = percent(page.all("circle")[0], "cx", "cy"), percent(page.all("line[@class='roof']")[1], "x1", "y1")
    for (x, y), rates in (dot, (2 * 64 / (3 * 4), kernel["gflops"])), (ridge, (100, 1000)):
        assert (read_off(x, "x", "middle"), read_off(y, "y", "end")) == pytest.approx(rates, rel=0.01)


def test_names_stay_text(rlxc):
    name = "</title></li><script>alert(1)</script>&amp;\"'{}é"
    model = parse("g (float[4] x) => (float[4] y) { y = Relu(x) }")
    model.graph.node[0].name = name + "\x01@@"
    model.graph.node[0].input[0] = model.graph.input[0].name = name
    (rlxc.folder / "<b>.onnx").write_bytes(model.SerializeToString().replace(b"@@", b"\xff\xff"))
    rlxc("bench", "<b>.onnx", "--runs=1", "--report=r.html")
    page = Page(rlxc.folder / "r.html")
    assert not page.all("script")
    assert [page.all(tag)[0].text for tag in ("h1", "li", "code")] == [
        "<b>.onnx",
        name + "\ufffd" * 3,
        name + ": f32[4]",
    ]


@pytest.mark.parametrize(("target", "shown"), [("cpu", "of machine code"), ("cuda", ".visible .entry")])
def test_a_package_shows_what_code_it_can(rlxc, target, shown):
    command = [ROOT / "build/bin/rlxc-run", "bench", "m.rlxp", "--runs=1", "--report=r.html", *rlxc.use(target)]
    rlxc(DIGITS / "digits.onnx", "--arch=native", *rlxc.use(target), "-o", "m.rlxp")
    subprocess.run(command, cwd=rlxc.folder, env=os.environ | rlxc.environment, check=True)
    rows = Page(rlxc.folder / "r.html").all("details")
    assert rows and all(shown in "".join(row.itertext()) for row in rows)


def test_bad_requests_are_refused(rlxc):
    model = rlxc.save(parse("g (float[4] x) => (float[4] y) { y = Relu(x) }"))
    assert "is the model" in rlxc.fails("bench", model, "--report", model)
    assert "absent/r.html" in rlxc.fails("bench", model, "--runs=1", "--report=absent/r.html")
    for ceilings in "100", "0,10", "10,0.0", "nan,1":
        rlxc.fails("bench", model, "--report=r.html", "--ceilings", ceilings, status=2)
    rlxc.fails("bench", model, "--ceilings=1,1", status=2)
