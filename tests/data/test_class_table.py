"""CSV files that list the classes of masks."""

import pytest

from optuna_probenas.data.readers.annotations.class_names import read_class_names
from optuna_probenas.exceptions import ProbeNASError

NAME_BY_ID = {0: "Unlabeled", 1: "road, wet"}


def read_table(directory, text):
    path = directory / "class_dict.csv"
    path.write_text(text)
    return read_class_names([str(path)])


@pytest.mark.parametrize(
    "text",
    [
        'name, r, g, b\nUnlabeled, 0, 0, 0\n"road, wet", 128, 64, 32',
        '"Unlabeled","0","0","0"\n"road, wet","128","64","32"',
        "sep=;\nOur classes;;;\n\nB;G;R;Name;\n0;0;0;Unlabeled;\n;;;;\n32,0;64,0;128,0;road, wet;",
        "notes\tid\tname\tr\tg\tb\nok\t1\troad, wet\t128\t64\t32\nok\t0\tUnlabeled\t0\t0\t0",
    ],
)
def test_variants_give_same_colors(tmp_path, text):
    class_names = read_table(tmp_path, text)
    assert class_names.name_by_id == NAME_BY_ID
    assert class_names.id_by_color == {(0, 0, 0): 0, (128, 64, 32): 1}


@pytest.mark.parametrize(
    "text",
    [
        'Pixel Value, Class\n0, Unlabeled\n1, "road, wet"',
        'Class,Pixel Value,Notes\n"road, wet",1.0,checked\nUnlabeled,0.0,checked',
    ],
)
def test_variants_give_same_ids(tmp_path, text):
    assert read_table(tmp_path, text).name_by_id == NAME_BY_ID


@pytest.mark.parametrize("text", ["a.png,0\nb.png,1", "id,label\na,0\nb,1\nc,0"])
def test_image_labels_are_not_classes(tmp_path, text):
    assert read_table(tmp_path, text).name_by_id == {}


def test_invalid_color_names_line(tmp_path):
    with pytest.raises(ProbeNASError, match=r"class_dict\.csv', line 3"):
        read_table(tmp_path, "name,r,g,b\nsky,0,0,0\nroad,n/a,0,0\ncar,1,2,3")
