"""Text decoding, and the limits on JSON, YAML and XML files."""

import os

import pytest

import optuna_probenas as pn
from optuna_probenas.data.readers import documents
from optuna_probenas.data.readers.text import (
    MAX_TEXT_BYTES,
    PREFIX_BYTES,
    read_text,
    read_text_prefix,
    validate_encoding,
)

NESTED_ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]\n" for level in range(1, 10)
)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("file,label\n" + "a.jpg,猫\nb.jpg,狗\n" * 100, "utf-8"),
        ("é", "utf-8"),
        ("Ã©", "utf-8"),
        ('<?xml version="1.0" encoding="latin-1"?><a>é</a>', "utf-8"),
        ("猫", "utf-8-sig"),
        ("猫\r\n狗", "utf-16"),
        ("Größe, créé, maçã, niño, 5\xa0€, “a”, à b", "cp1252"),
        ("¿qué?, 2 m³, où, più, città, £5, Nº 3, blå, smørrebrød", "cp1252"),
        ("jab³ko", "utf-8"),
        ("", "utf-8"),
        ("", "utf-8-sig"),
    ],
)
def test_text_is_decoded_exactly(text, encoding, tmp_path, caplog):
    path = tmp_path / "a.txt"
    path.write_bytes(text.encode(encoding))
    assert read_text(str(path)) == text
    assert not caplog.records


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("圆形", "gbk"),
        ("a.jpg,狗", "gbk"),
        ("ねこ", "cp932"),
        ("개", "cp949"),
        ("кот", "cp1251"),
        ("jabłko", "cp1250"),
        ("pająk", "cp1250"),
        ("nóż", "cp1250"),
        ("štěně", "cp1250"),
        ("síť", "cp1250"),
    ],
)
def test_other_code_page_is_rejected_with_file_name(text, encoding, tmp_path):
    path = tmp_path / "classes.txt"
    path.write_bytes(text.encode(encoding))
    with pytest.raises(pn.ProbeNASError, match="classes.txt.*Save the file as UTF-8"):
        validate_encoding(read_text(str(path)), repr(str(path)))


def test_prefix_may_end_inside_character(tmp_path):
    path = tmp_path / "a.xml"
    path.write_text("<annotation> " + "😁" * PREFIX_BYTES, "utf-8")
    assert read_text_prefix(str(path)).startswith("<annotation>")


@pytest.mark.parametrize(
    ("load", "text", "message"),
    [
        (documents.load_json, "[" * 5000 + "]" * 5000, "nesting limit of 200"),
        (documents.load_yaml, "[" * 5000 + "]" * 5000, "nesting limit of 50"),
        (documents.load_xml, "<a>" * 5000 + "</a>" * 5000, "nesting limit of 256"),
        (documents.load_yaml, NESTED_ALIASES, "limit of 200,000 YAML nodes"),
        (documents.load_xml, '<!DOCTYPE a [<!ENTITY e "x">]><a>&e;</a>', "entities"),
        (documents.load_json, '{\n"a": }', "line 2 is not valid JSON"),
        (documents.load_yaml, "a: 1\nb: ]", "line 2 is not valid YAML"),
        (documents.load_yaml, "a: &a [*a]", "is not valid YAML"),
        (documents.load_xml, "<a>\n</b>", "line 2 is not valid XML"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else None,
)
def test_invalid_document_is_rejected_with_cause(load, text, message, tmp_path):
    path = tmp_path / "document"
    path.write_text(text)
    with pytest.raises(pn.ProbeNASError, match=message):
        load(str(path))


def test_documents_at_nesting_limit_are_loaded(tmp_path):
    path = tmp_path / "document"
    for load, start, end, depth in (
        (documents.load_json, "[", "]", documents.MAX_JSON_DEPTH),
        (documents.load_yaml, "[", "]", documents.MAX_YAML_DEPTH),
        (documents.load_xml, "<a>", "</a>", documents.MAX_XML_DEPTH),
    ):
        path.write_text(start * depth + end * depth)
        assert len(load(str(path))) == 1


@pytest.mark.parametrize(
    ("load", "max_bytes"),
    [
        (documents.load_json, MAX_TEXT_BYTES),
        (documents.load_yaml, documents.MAX_YAML_BYTES),
        (documents.load_xml, documents.MAX_XML_BYTES),
    ],
)
def test_oversized_file_is_rejected(load, max_bytes, tmp_path):
    path = tmp_path / "sparse"
    path.touch()
    os.truncate(path, max_bytes + 1)
    with pytest.raises(pn.ProbeNASError, match="size limit of [0-9,]+ MiB"):
        load(str(path))
