import unicodedata

import pytest

from retrieval import InputError, load_dataset

CLEAN = {"pics/a.jpg": {"kite"}, "pics/café 1 0.jpg": {"kite", "paper boat"}, "pics/c.jpg": set()}
WIDE = "file,kite,paper boat\npics/a.jpg,1,0\npics/café 1 0.jpg,1,1\npics/c.jpg,0,0\n"
LONG = "image,label\npics/a.jpg,kite\npics/café 1 0.jpg,kite\npics/café 1 0.jpg,paper boat\npics/c.jpg,\n"
CELL = "image,tags\npics/a.jpg,kite\npics/café 1 0.jpg,kite|paper boat\npics/c.jpg,\n"

SAVINGS = {
    "clean": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "mark": lambda text: "\ufeff" + text,
    "title": lambda text: "Spring, 2024\nBy us,,\n\n" + text,
    "title over semicolons": lambda text: "Kites, boats, and more;;\n" + text.replace(",", ";"),
    "empty rows": lambda text: text.replace("\n", "\n\n,,\n"),
    "windows": lambda text: text.replace("\n", "\r\n").replace("/", "\\"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "upper case": str.upper,
    "spaces": lambda text: text.replace(",", " , "),
    "margins": lambda text: "".join(f",{line},,\n" for line in text.splitlines()),
    "booleans": lambda text: text.replace(",1", ",TRUE").replace(",0", ",False"),
    "decimals": lambda text: text.replace(",1", ",1.0").replace(",0", ",0.0"),
    "decimal commas": lambda text: text.replace(",", ";").replace(";1", ";1,0"),
    "ticks": lambda text: text.replace(",1", ",x").replace(",0", ","),
    "minus one": lambda text: text.replace(",0", ",-1"),
    "row numbers": lambda text: "".join(
        f"{n - 1 if n else ''},{row}\n" for n, row in enumerate(text.splitlines())
    ),
    "remarks": lambda text: (
        text.replace("\n", ",\n").replace(",\n", ",Notes\n", 1).replace(",\n", ",dim\n", 1)
    ),
    "no extensions": lambda text: text.replace(".jpg", ""),
    "other headings": lambda text: (
        text.replace("file,", "Bild,").replace("image,", "Bild,").replace("label", "Art")
    ),
    "decomposed accents": lambda text: unicodedata.normalize("NFD", text),
    "another machine": lambda text: text.replace("pics/", "C:\\Users\\me\\pics\\"),
    "full width": lambda text: text.replace("kite", "ｋｉｔｅ\0", 1),
}


@pytest.fixture
def read(tmp_path, put):
    for name in CLEAN:
        put(tmp_path / name)
    return lambda text, name="labels.csv", **options: load_dataset(put(tmp_path / name, text), **options)


@pytest.mark.parametrize("form", [WIDE, LONG, CELL], ids=["wide", "long", "cell"])
@pytest.mark.parametrize("saving", SAVINGS)
def test_however_it_is_saved_a_table_reads_the_same(read, labels_of, form, saving):
    dataset = read(SAVINGS[saving](form))
    assert labels_of(dataset) == CLEAN
    assert (dataset.classes, dataset.skipped, dataset.boxes) == (["kite", "paper boat"], [], None)


@pytest.mark.parametrize(
    "cell",
    [
        "kite;paper boat",
        '"kite, paper boat"',
        "kite,paper boat",
        "\"['kite', 'paper boat']\"",
        "['kite' 'paper boat']",
        "\"('kite', 'paper boat')\"",
        "\"{'kite', 'paper boat'}\"",
        "\"[np.str_('kite'), np.str_('paper boat')]\"",
        '"{kite,""paper boat""}"',
        '"{kite,""paper boat"",NULL}"',
        "\"[u'kite', u'paper boat']\"",
        "\"{u'kite', u'paper boat'}\"",
        "[b'kite' b'paper boat']",
        "\"['kite', None, 'paper boat', nan]\"",
        "\"[('kite', 0.9), ('paper boat', 0.8)]\"",
        "\"{'kite': 0.9, 'paper boat': 0.8}\"",
        '"[""\\u006bite"", ""paper boat""]"',
    ],
)
def test_lists_in_a_cell(read, labels_of, cell):
    assert labels_of(read(CELL.replace("kite|paper boat", cell))) == CLEAN


@pytest.mark.parametrize(
    ("rows", "first", "second"),
    [
        ("file,labels/a,1/c,1 25/c,1 25", {"1"}, {"1", "25"}),
        ("file,labels/a,[1]/c,[1 25]", {"1"}, {"1", "25"}),
        ("file,labels/a,(other)/c,set()", {"(other)"}, set()),
        ("file,label1,label2/a,3,5.0/c,5,", {"3", "5"}, {"5"}),
        ("file,label/a,kite/c,NA", {"kite"}, set()),
        ("file,label,label_name/a,0,kite/c,1,drum", {"kite"}, {"drum"}),
        ("file,kite,drum,is_valid/a,1,0,True/c,0,1,False", {"kite"}, {"drum"}),
        ("file,IS_CAR,is_train/a,1,0/c,0,1", {"is_car"}, {"is_train"}),
        ("file,island,drum,is_train/a,1,0,0/c,0,1,1", {"island"}, {"drum"}),
        ("file,hole,fold/a,1,0/c,0,1", {"hole"}, {"fold"}),
        ("file,hole,stain,fold/a,1,0,0/c,0,1,4", {"hole"}, {"stain"}),
        ("file,label,fold/a,kite,0/c,drum,1", {"kite"}, {"drum"}),
        ("file,label/a,1.0/c,1.5", {"1.0"}, {"1.5"}),
        ("a.jpg,kite,train/c.jpg,drum,test", {"kite"}, {"drum"}),
        ("a.jpg,train/c.jpg,boat", {"train"}, {"boat"}),
    ],
)
def test_what_programs_write_beside_labels_is_no_label(read, labels_of, rows, first, second):
    dataset = read(rows.replace("/", "\n"), "pics/labels.csv")
    assert labels_of(dataset) == {"a.jpg": first, "c.jpg": second}


def test_a_table_may_have_no_header(read, labels_of):
    assert labels_of(read(LONG.partition("\n")[2])) == CLEAN
    assert read(WIDE.partition("\n")[2]).labels.tolist() == read(WIDE).labels.tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (WIDE.replace("a.jpg,1", "a.jpg,maybe"), "line 2: column 'kite' holds 'maybe'"),
        (WIDE.replace("a.jpg,1", "a.jpg,0.7"), "line 2: column 'kite' holds '0.7'"),
        (WIDE.replace("c.jpg,0", "c.jpg,-1"), "line 4: column 'kite' holds '-1'"),
        (WIDE.replace("c.jpg,0,0", "c.jpg,0"), "line 4: it has 2 cells"),
        (WIDE.replace("c.jpg,0,0", "c.jpg,0,0,1"), "line 4: it has 4 cells"),
        (WIDE.replace("paper boat", "Kite"), "line 1: two columns are called 'kite'"),
        (WIDE + "pics/a.jpg,0,1\n", "line 5: pics/a.jpg has other labels on line 2"),
        (LONG + ",kite\n", "line 6: the row names no picture"),
        (LONG.replace(",kite", ',"kite', 1), "line 2: a quotation mark"),
        (LONG.replace("paper boat", '"boat, paper"'), "line 4: 'boat, paper' may be one label or several"),
        ("file,animal,place\npics/a.jpg,cat,home\n", "line 1: it is unclear"),
        ("file,animal,checked\npics/a.jpg,cat,1\n", "line 1: it is unclear"),
        ("file,cat,dog,category\npics/a.jpg,1,0,pets\n", "line 1: it is unclear"),
        ("file,label\na.jpg,EU\nb.jpg,NA\n", "line 3: 'NA' may be a label"),
        ("file,label\npics/a.jpg,kite drum\nb.jpg,kite\nc.jpg,drum\n", "line 2: 'kite drum' may be one"),
        (
            "file,tags\na.jpg,kite drum\nb.jpg,kite\nc.jpg,drum\nc.jpg,drum\n",
            "line 2: 'kite drum' may be one",
        ),
        ("file,label\n", "no rows"),
        ("", "is empty"),
        (WIDE.encode("cp1252"), "not UTF-8"),
    ],
)
def test_ambiguous_tables_name_file_line_and_cause(read, text, message):
    with pytest.raises(InputError, match=f"labels.csv.*{message}"):
        read(text)


def test_spaces_between_labels_are_never_guessed(read):
    text = "image,tags\npics/a.jpg,haze road\npics/c.jpg,road water\npics/café 1 0.jpg,haze\n"
    with pytest.raises(InputError, match=r"line 2.*separator=space"):
        read(text)
    assert read(text, separator="space").classes == ["haze", "road", "water"]
    assert read(text, separator="none").classes == ["haze road", "road water", "haze"]


def test_no_row_is_dropped_silently(read, labels_of):
    dataset = read("Title\n" + WIDE + "pics/gone.jpg,1,0\nTotal,3,1\n")
    assert labels_of(dataset) == CLEAN
    assert [problem.detail[-7:] for problem in dataset.skipped] == ["line 6)", "line 7)"]
    assert [problem.cause for problem in dataset.notes] == ["title"]


def test_a_name_that_fits_two_pictures_is_skipped(read, put, tmp_path):
    put(tmp_path / "pics/a.png")
    assert [problem.cause for problem in read(WIDE.replace(".jpg", "")).skipped] == ["ambiguous"]


def test_two_foreign_folders_never_share_a_picture(read, labels_of):
    dataset = read("file,label\nD:/one/pics/a.jpg,kite\nD:/two/pics/a.jpg,drum\n")
    assert (labels_of(dataset), len(dataset.skipped)) == ({"pics/a.jpg": {"kite"}}, 1)


def test_a_row_may_deny_its_label(read, labels_of):
    dataset = read("ImageID,LabelName,Confidence\npics/a,kite,1\npics/a,drum,0\n")
    assert labels_of(dataset) == {"pics/a.jpg": {"kite"}}


def test_classes_that_look_alike_are_noted(read):
    assert [problem.cause for problem in read(LONG + "pics/a.jpg,paper_boat\n").notes] == ["similar_classes"]


def test_list_files(read, labels_of):
    dataset = read("\ufeffpics\\a.jpg 1 0 \r\n\r\npics/café 1 0.jpg\t1\t1.0\n", "train.txt")
    assert labels_of(dataset) == {"pics/a.jpg": {"0"}, "pics/café 1 0.jpg": {"0", "1"}}
    assert labels_of(read("pics/a.jpg 2\npics/c.jpg 0\n", "one.txt")) == {
        "pics/a.jpg": {"2"},
        "pics/c.jpg": {"0"},
    }
    assert len(read("elsewhere/z.jpg 0 1\n", "far.txt", labels_only=True)) == 1
    for row, message in (
        ("pics/c.jpg 1", "1 flags"),
        ("pics/c.jpg 1 2", "0 or 1"),
        ("pics/c.jpg", "not a pic"),
        ("pics/a.jpg 0 1", "other labels on line 1"),
    ):
        with pytest.raises(InputError, match=f"train.txt, line 2.*{message}"):
            read(f"pics/a.jpg 1 0\n{row}\n", "train.txt")
