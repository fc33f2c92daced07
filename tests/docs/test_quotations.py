"""A block under `<!-- quoted from PATH -->` is in that file, which is the repository's or a generated package's."""

import pytest
from huggingface_hub import hf_hub_download

import onnx2triton
from support import normal, parse
from support.pages import PAGES, ROOT, blocks

QUOTATIONS = [block for page in PAGES for block in blocks(page) if block.quoted_from]


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quoted")
    onnx2triton.compile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder / "minilm", "fp16")
    graph = blocks(ROOT / "docs" / "architecture.md")[0].text
    onnx2triton.compile(parse(graph, w=normal(64, 48), heads=[4, 12]), folder / "walkthrough")
    return folder


@pytest.mark.parametrize("block", QUOTATIONS, ids=lambda block: f"{block.page.name}:{block.line + 1}")
def test_a_quotation_is_word_for_word(block, generated):
    path = ROOT / block.quoted_from
    assert block.text in (path if path.exists() else generated / block.quoted_from).read_text()
