"""The general rules of reading, each with files of its kind, through the real `capzoo data` and `capzoo score`."""

import json
import random
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest

from capzoo.cli.main import main
from capzoo.datasets.formats.entries import Options
from capzoo.datasets.readers import read_corpus, read_unlabelled
from capzoo.datasets.readers.assemble import read_captions
from capzoo.errors import CapzooError

CASES = Path(__file__).parents[1] / "cases/files"
THINGS = "kettle barge tractor kite lantern wagon ladder tent".split()
NAMES = [f"p{number}.jpg" for number in range(8)]
SAID = [f"A {thing} stands beside a wall." for thing in THINGS]
PHOTOS = {name: f"photo {name}" for name in NAMES}
SPLIT = ["train"] * 4 + ["val"] * 2 + ["test"] * 2


def table(header="image,caption", *extra, names=NAMES, said=SAID):
    columns = [column if isinstance(column, list) else [column] * len(names) for column in extra]
    return header + "\n" + "".join(",".join(map(str, row)) + "\n" for row in zip(names, said, *columns, strict=False))


def coco(**fields):
    images = [{"id": n, "file_name": n} | {key: own[i] for key, own in fields.items()} for i, n in enumerate(NAMES)]
    return {"images": images, "annotations": [{"image_id": n, "caption": c} for n, c in zip(NAMES, SAID, strict=True)]}


UNSPLIT_KARPATHY = {"images": [{"filename": n, "sentences": [{"raw": c}]} for n, c in zip(NAMES, SAID, strict=True)]}


def sizes(corpus):
    return tuple(map(len, corpus.splits.values()))


def pairs(corpus, root):
    return {Path(e.path).relative_to(root).as_posix(): e.captions[0] for split in corpus.splits.values() for e in split}


@pytest.fixture
def run(monkeypatch, capsys):
    def command(case, line):
        monkeypatch.chdir(CASES / case)
        status = main([*line.split(), "--json"])
        out, err = capsys.readouterr()
        return (None if status else json.loads(out)), out + err

    return command


@pytest.mark.parametrize(
    ("case", "options", "images", "each", "said"),
    [
        ("bare_name_over_path", "", (6, 1, 1), 1, "'SourceFile'"),
        ("blank_caption_cells", "", (4, 1, 1), 1, "2 of the 8 images have no caption (img/insta1, img/insta6)"),
        (
            "coco_caption_attribute",
            "--data.captions data/annotations/instances_default.json --data.caption_column attributes.caption",
            (6, 1, 1),
            1,
            "",
        ),
        ("extra_split_names", "", (3, 1, 2), 1, "2 images whose split is not train, val or test (qual_dev, qual_test)"),
        ("image_named_once", "", (6, 1, 1), 2, "8 rows name no image, and continue"),
        ("many_annotation_files", "", (6, 1, 1), 1, "gardens_2019.json"),
        ("many_annotation_files", "--data.captions data/annotations", (6, 1, 1), 1, ""),
        ("nested_object_descriptions", "--data.caption_column IIW", (6, 1, 1), 1, ""),
        ("placeholder_camera_text", "", (2, 1, 1), 1, "4 empty captions or placeholders ('OLYMPUS DIGITAL CAMERA')"),
        ("raw_named_in_captions", "", (6, 1, 1), 1, "that format is not read"),
        ("same_stem_leak", "", (4, 2, 2), 1, "4 text files each serve several photos"),
        ("sidecars_in_own_folder", "", (6, 1, 1), 2, ""),
        ("sidecars_in_own_folder", "--data.captions data/text_c10 --data.images data/images", (6, 1, 1), 2, ""),
        ("splits_csv", "", (4, 2, 2), 1, "p6.jpg"),
        ("splits_csv", "--data.splits data/splits.csv", (4, 2, 2), 1, ""),
        ("splits_csv", "--data.splits random", (6, 1, 1), 1, "a random split"),
        ("unlabelled_test_csv", "", (4, 1, 1), 1, "test.csv, which has no captions"),
    ],
)
def test_what_fit_would_read(run, case, options, images, each, said):
    shown, text = run(case, f"data data {options}")
    assert shown, text
    assert [shown[name] for name in ("train", "val", "test")] == [{"images": n, "captions": n * each} for n in images]
    assert said in text and "missing" not in text
    assert not any(pair["path"].endswith(".NEF") for pair in shown["pairs"])


@pytest.mark.parametrize(
    ("case", "line", "cider", "said"),
    [
        ("bare_name_over_path", "results.json data", 5.362, ""),
        ("extra_split_names", "results.json data --split test", 5.362, "images:2"),
        ("llava_answers", "answers.jsonl references.json --data.image_column question_id", 5.668, ""),
        ("nested_object_descriptions", "results.json data --data.caption_column IIW", 5.362, ""),
        ("results_truth_column", "predicted.csv references.json", 5.668, "come from 'predicted'"),
        ("xlsx_several_in_cell", "results.json semicolon.xlsx", 2.536, "is read as one caption"),
        ("xlsx_several_in_cell", "results.json numbered.xlsx", 1.516, "is read as one caption"),
    ],
)
def test_scores(run, case, line, cider, said):
    scores, text = run(case, f"score {line}")
    assert said in text and scores["cider_d"] == pytest.approx(cider, abs=1e-3)


@pytest.mark.parametrize(
    ("case", "line", "words"),
    [
        ("cvat_xml", "data data", ["XML files are not read"]),
        ("cvat_xml", "data data --data.captions data/annotations.xml", ["XML files are not read"]),
        ("llava_answers", "score answers.jsonl references.json", ["question_id", "--data.image_column"]),
        ("nested_object_descriptions", "data data", ["IIW (", "IIW-P5B", "objects.description", "--data.caption_c"]),
        ("results_truth_column", "score blip_caption.csv references.json", ["blip_caption (", "--results_column"]),
    ],
)
def test_refusals(run, case, line, words):
    shown, text = run(case, line)
    assert shown is None and all(word in text for word in words)


def test_the_command_prints_for_people_and_imports_no_torch():
    code = "import sys; from capzoo.cli.main import main; main(['data', sys.argv[1]]); sys.exit('torch' in sys.modules)"
    out = subprocess.check_output([sys.executable, "-c", code, CASES / "splits_csv/data"], text=True)
    assert "val 2 photos 2 captions" in " ".join(out.split()) and "test  p6.jpg: A " in out


def test_the_manuals_table_and_command(tree, monkeypatch, capsys):
    page = (Path(__file__).parents[3] / "docs/data.md").read_text("utf-8")
    command, rows = (page.split(f"```{kind}\n")[1].split("```")[0] for kind in ("sh", "text"))
    monkeypatch.chdir(tree({"pets/captions.csv": rows}, ["pets/dog.jpg", "pets/trips/harbour.png"]))
    assert main(command.split()[1:]) == 0
    assert "train 1 photos 2 captions" in " ".join(capsys.readouterr().out.split())


def test_a_list_gives_unlabelled_photos_their_ids(tree):
    assert [example.id for example in read_unlabelled(CASES / "nocaps_test_ids/data")] == list(range(4500, 4508))
    root = tree({"annotations/test.json": {"images": [{"id": 7, "file_name": "a.jpg"}]}}, ["test/a.jpg", "b.jpg"])
    assert [example.id for example in read_unlabelled(root)] == [7, "b.jpg"]


OTHER = [f"There is a {thing} in the yard." for thing in THINGS]


@pytest.mark.parametrize(
    ("text", "results", "flag", "column"),
    [
        (table("image,caption,description", OTHER), False, "caption_column", "caption"),
        (table("image,english,german", OTHER), False, "caption_column", "english"),
        (table("image,text,llava_caption", OTHER), False, "caption_column", "text"),
        (table("before,caption,after", [f"q{n}.jpg" for n in range(8)]), False, "image_column", "before"),
        *((table(f"image,caption,{name}", OTHER), True, "caption_column", "caption") for name in ("output", "mine")),
    ],
)
def test_two_candidates_mean_a_question_whose_flag_works(tree, text, results, flag, column):
    root = tree({"x.csv": text})
    with pytest.raises(CapzooError, match=rf"several columns .*{column} \(.*--(data.{flag}|results_column)"):
        read_captions(root, Options(results=results))
    assert read_captions(root, Options(results=results, **{flag: column})).by_id()["p0.jpg"] == SAID[:1]


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("photographer", "Jan van der {}"),
        ("by", "Ann {}"),
        ("by", "Jan van {}"),
        ("place", "Great {} Bay Park"),
        ("label", "{}"),
    ],
)
def test_names_and_labels_are_no_captions(tree, column, value):
    values = [value.format(thing.title()) for thing in THINGS]
    with pytest.raises(CapzooError, match=rf"{column} \(.*--data.caption_column"):
        read_corpus(tree({"x.csv": table(f"image,{column}", said=values), **PHOTOS}))
    root = tree({"x.csv": table(f"image,blurb,{column}", values)})
    assert pairs(read_corpus(root), root) == dict(zip(NAMES, SAID, strict=True))


TWO_FOLDERS = [f"{folder}/{number}.jpg" for folder in ("new", "old") for number in range(4)]
BARE, FOLDERS = [name[4:] for name in TWO_FOLDERS], [name[:3] for name in TWO_FOLDERS]
COCO_LIKE = [name.replace("/", "/00000000000") for name in TWO_FOLDERS]


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ({"x.csv": table("file_name,caption,Directory", FOLDERS, names=BARE)}, TWO_FOLDERS),
        ({"x.csv": table("file_name,caption,where", [f"D:\\me\\{n}" for n in TWO_FOLDERS], names=BARE)}, TWO_FOLDERS),
        ({"x.csv": table(names=COCO_LIKE)}, COCO_LIKE),
        ({"new/m.csv": table(names=BARE[:4]), "old/m.csv": table(names=BARE[:4], said=SAID[4:])}, TWO_FOLDERS),
        ({"x.csv": table(names=[f"é{n}" for n in TWO_FOLDERS])}, [f"e\u0301{n}" for n in TWO_FOLDERS]),
    ],
)
def test_different_photos_are_never_merged(tree, files, names):
    root = tree(files, names)
    assert pairs(read_corpus(root), root) == dict(zip(names, SAID, strict=True))


@pytest.mark.parametrize("top", ["", "images/"])
def test_a_column_of_classes_that_are_folders_tells_namesakes_apart(tree, top):
    names, kinds = NAMES[:4] * 2, ["cats"] * 4 + ["dogs"] * 4
    paths = [f"{top}{kind}/{name}" for kind, name in zip(kinds, names, strict=True)]
    root = tree({"a.csv": table("filename,caption,category", kinds, names=names)} | {path: path for path in paths})
    assert pairs(read_corpus(root), root) == dict(zip(paths, SAID, strict=True))


def test_bare_names_stay_the_ids_where_they_are_unique(tree):
    root = tree({"x.csv": table("file_name,caption,source", [f"a/{n}" for n in NAMES])}, [f"a/{n}" for n in NAMES])
    assert sorted(e.id for split in read_corpus(root).splits.values() for e in split) == NAMES


@pytest.mark.parametrize(
    ("missing", "others", "stranger"),
    [
        ("cats/1.jpg", "dogs/{}.jpg", "dogs/1.jpg"),
        ("2019/trip/1.jpg", "2020/trip/{}.jpg", "2020/trip/1.jpg"),
        ("cats/1.jpg", "dogs/{}.jpg", "1.jpg"),
        ("1.jpg", "{}.jpg", "older/1.jpg"),
        ("/home/me/cats/1.jpg", "/home/me/dogs/{}.jpg", "dogs/1.jpg"),
    ],
)
def test_a_missing_photo_is_not_replaced_by_its_namesake(tree, missing, others, stranger):
    names = [others.format(number) for number in range(2, 9)]
    root = tree({"x.csv": table(names=[missing, *names])}, [stranger, *(n.removeprefix("/home/me/") for n in names)])
    found = {e.id: Path(e.path).exists() for split in read_corpus(root).splits.values() for e in split}
    assert found == {missing: False} | dict.fromkeys(names, True)


def test_textcaps_calls_its_folders_by_shorter_names(tree):
    root = tree({"x.csv": table(names=[f"train/{name}" for name in NAMES])}, [f"train_images/{name}" for name in NAMES])
    assert pairs(read_corpus(root), root / "train_images") == dict(zip(NAMES, SAID, strict=True))


def test_another_folder_of_the_same_names_is_used_only_when_it_is_named(tree):
    root = tree({"x.csv": table(names=[f"cats/{name}" for name in NAMES])}, [f"dogs/{name}" for name in NAMES])
    with pytest.raises(CapzooError, match=r"none of the images .*--data.images"):
        read_corpus(root)
    assert sizes(read_corpus(root, images=root / "dogs")) == (6, 1, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid or change such names")
def test_odd_names_are_read_as_caption_writes_them(tree):
    names = ["a\\b.jpg", "a/b.jpg", "c\rd.jpg", "e\nf.jpg", " g.jpg", unicodedata.normalize("NFD", "é.jpg")]
    root = tree({"x.csv": table(names=[f'"{name}"' for name in names])}, names)
    assert pairs(read_corpus(root), root) == dict(zip(names, SAID, strict=False))


def gaps(*blanks):
    return [*blanks, *SAID[len(blanks) :]]


@pytest.mark.parametrize(
    "files",
    [
        {"x.csv": table(said=gaps("...", "-"))},
        {"x.csv": table(said=gaps("none", "N/a"))},
        {"x.csv": table(said=gaps("#VALUE!", "#NAME?"))},
        {"x.json": dict(zip(NAMES, gaps(None, []), strict=True))},
        {"x.json": [{"image": n} | ({"text": c} if c else {}) for n, c in zip(NAMES, gaps("", ""), strict=True)]},
        {
            "x.json": {
                "images": [
                    {"filename": n, "sentences": c} for n, c in zip(NAMES, [[], ["?"], *zip(SAID)], strict=False)
                ]
            }
        },
        {
            "x.json": {
                "images": [{"id": i, "file_name": name} for i, name in enumerate(NAMES)],
                "annotations": [{"image_id": i, "caption": SAID[i]} for i in range(2, 8)],
            }
        },
        {"x.token": "".join(f"{n}#0\t{c}\n" for n, c in zip(NAMES, gaps("", "🙂"), strict=True))},
        {"x.txt": table("", names=NAMES[2:]).replace(",", " ") + "p0.jpg\np1.jpg\n"},
        {f"{name[:2]}.txt": text for name, text in zip(NAMES[1:], gaps(" \n"), strict=False)},
    ],
)
def test_photos_without_a_caption_are_left_out_and_counted(tree, files):
    root = tree(files | PHOTOS)
    corpus = read_corpus(root)
    assert sorted(pairs(corpus, root)) == NAMES[2:]
    assert "2 of the 8 images have no caption (p0.jpg, p1.jpg), and are left out." in corpus.notes


@pytest.mark.parametrize(
    ("files", "cause", "column", "photos"),
    [
        ({"x.csv": table(said=gaps(*[""] * 5))}, "5 of the 8 images have no caption", "caption", 3),
        ({"x.csv": table(said=gaps(*["To do"] * 6))}, "6 of the 8 images have the same caption, 'To do'", "caption", 8),
        ({"p0.txt": SAID[0], "p1.txt": SAID[1]}, "6 of the 8 images have no caption", "txt", 2),
    ],
)
def test_most_photos_without_their_own_caption_stop_the_reading(tree, files, cause, column, photos):
    root = tree(files | PHOTOS)
    with pytest.raises(CapzooError, match=rf"{cause}.*--data.caption_column {column}\."):
        read_corpus(root)
    assert sum(sizes(read_corpus(root, caption_column=column))) == photos


def of(split):
    return [name for name, own in zip(NAMES, SPLIT, strict=True) if own == split]


@pytest.mark.parametrize(
    "files",
    [
        {"partition.tsv": table("file,set", said=SPLIT).replace(",", "\t")},
        {"info.csv": table("image,subset,width", 9, said=SPLIT)},
        {"split.txt": table("", said=SPLIT).replace(",", " ")},
        {"split.json": dict(zip(NAMES, SPLIT, strict=True))},
        {"my_splits.json": {f"{split}_ids": [name[:2] for name in of(split)] for split in SPLIT}},
        {"splits.jsonl": "\n".join(json.dumps({"id": n[:2], "split": s}) for n, s in zip(NAMES, SPLIT, strict=True))},
        {"x.csv": table("image,caption,usage", SPLIT)},
        {f"{split}_ids.json": of(split) for split in SPLIT},
        {f"{split}.csv": "\n".join(["image", *of(split)]) for split in SPLIT},
        {f"lists/{split}.txt": "\n".join(f"{name} 3" for name in of(split)) for split in SPLIT},
        {"x.csv": table("image,caption,is_valid,is_test", *([s == own for s in SPLIT] for own in ("val", "test")))},
        {"x.csv": table("image,caption,split", [f"{split}2017" for split in SPLIT])},
        {f"img/{split}/{name}": name for name, split in zip(NAMES, SPLIT, strict=True)},
    ],
)
def test_splits_in_other_forms(tree, files):
    root = tree({"x.csv": table(), **files}, [] if "img/train/p0.jpg" in files else NAMES)
    corpus = read_corpus(root)
    assert {name: [e.id for e in split] for name, split in corpus.splits.items()} == {s: of(s) for s in SPLIT}
    assert list(read_captions(root, Options(), "test").by_id()) == of("test")


@pytest.mark.parametrize(
    "files",
    [
        {"x.json": coco(subset=SPLIT)},
        {"x.json": coco(is_val=[own == "val" for own in SPLIT], is_test=[own == "test" for own in SPLIT])},
        {"x.json": UNSPLIT_KARPATHY} | {f"{split}.txt": "\n".join(of(split)) for split in SPLIT},
    ],
)
def test_cocos_and_karpathys_layouts_take_other_forms_of_split_too(tree, files):
    corpus = read_corpus(tree(files | PHOTOS))
    assert {name: [e.id for e in split] for name, split in corpus.splits.items()} == {s: of(s) for s in SPLIT}


@pytest.mark.parametrize("folder", ["{}2017", "{}_images", "data/images/{}", "training_data/2024/{}/train"])
def test_folders_give_the_split_under_longer_names_and_further_down(tree, folder):
    root = tree({"x.csv": table()}, [f"{folder.format(own)}/{name}" for name, own in zip(NAMES, SPLIT, strict=True)])
    assert {name: [e.id for e in split] for name, split in read_corpus(root).splits.items()} == {
        s: of(s) for s in SPLIT
    }


def test_a_held_out_folder_among_others_means_a_question_and_a_folder_of_trains_does_not(tree):
    kinds = [f"{kind}/{name}" for kind, name in zip(["bus", "train"] * 4, NAMES, strict=True)]
    assert sizes(read_corpus(tree({"x.csv": table(names=kinds)}, kinds, root="kinds"))) == (6, 1, 1)
    names = [*kinds[:6], "test/p6.jpg", "test/p7.jpg"]
    root = tree({"x.csv": table(names=names)}, names)
    with pytest.raises(CapzooError, match=r"test may hold a split.*--data.splits random"):
        read_corpus(root)
    assert sizes(read_corpus(root, splits="random")) == (6, 1, 1)


def test_scoring_draws_the_split_of_training_where_karpathys_layout_has_none(tree):
    root = tree({"x.json": UNSPLIT_KARPATHY} | {name: f"photo {i // 2}" for i, name in enumerate(NAMES)})
    trained = [example.id for example in read_corpus(root).splits["test"]]
    assert len(trained) == 2 and list(read_captions(root, Options(), "test").by_id()) == trained


@pytest.mark.parametrize(
    ("column", "marks", "held"), [("is_valid", "00000011", "val"), ("is_train", "11111100", "test")]
)
def test_one_true_or_false_column_is_a_split(tree, column, marks, held):
    corpus = read_corpus(tree({"x.csv": table(f"image,caption,{column}", list(marks)), **PHOTOS}))
    assert [example.id for example in corpus.splits[held]] == NAMES[6:]


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"train_test_split.txt": "1 0\n2 1\n"}, "train_test_split.txt"),
        ({"folds.pkl": ""}, "folds.pkl"),
        ({"train/filenames.pickle": ""}, "filenames.pickle"),
        ({"list_eval_partition.txt": table("", said="00001122").replace(",", " ")}, "list_eval_partition.txt"),
        ({"splits/a.txt": "p0.jpg"}, "a.txt"),
        ({"val_idx.json": [0, 5]}, "val_idx.json"),
        ({"splits.csv": table("image,fold", said=[0, 1] * 4)}, "splits.csv"),
        ({"x.csv": table("image,caption,fold", [0, 1] * 4)}, "the column 'fold'"),
        (
            {"x.csv": table(names=NAMES[:4]), "y.csv": table("image,caption,fold", 1, names=NAMES[4:], said=SAID[4:])},
            "the column 'fold'",
        ),
        ({"x.csv": table("image,caption,is_valid", [True] * 7 + [False])}, "the column 'is_valid'"),
    ],
)
def test_no_split_is_drawn_while_one_lies_unread(tree, files, named):
    root = tree({"x.csv": table(), **PHOTOS, **files})
    with pytest.raises(CapzooError, match=f"{named} may hold a split.*--data.splits random"):
        read_corpus(root)
    assert sizes(read_corpus(root, splits="random")) == sizes(read_corpus(root, may_draw=True)) == (6, 1, 1)


def test_files_that_only_mention_a_split_are_no_obstacle(tree):
    others = {
        "train_log.txt": "epoch 1",
        "runs/a/split.json": {"train": ["p0.jpg"]},
        "latest.json": {},
        "folders.txt": "",
    }
    assert sizes(read_corpus(tree({"x.csv": table(), "train_config.yaml": "", **PHOTOS, **others}))) == (6, 1, 1)


def test_a_list_may_name_photos_that_have_no_caption(tree):
    corpus = read_corpus(
        tree({"x.csv": table(), "train.txt": "\n".join([*NAMES, "a.jpg"]), "test.txt": "b.jpg"}, NAMES)
    )
    assert sizes(corpus) == (6, 1, 1)
    assert "1 of its 9 train images are not in the captions" in " ".join(corpus.notes)


@pytest.mark.parametrize("seed", range(5))
def test_copies_stay_together_in_a_drawn_split(tree, seed):
    rng = random.Random(seed)
    photos = {f"{number}.jpg": "same start" * 500 + f"{rng.randrange(30):02}" for number in range(80)}
    root = tree({"x.csv": table(names=list(photos), said=[f"Photo number {n}" for n in range(80)]), **photos})
    corpus = read_corpus(root, split_seed=seed)
    contents = [{photos[example.id] for example in split} for split in corpus.splits.values()]
    assert sum(map(len, contents)) == len(set(photos.values())) and sum(sizes(corpus)) == 80
    assert all(10 <= size < 20 for size in sizes(corpus)[1:])
    tested = read_captions(root, Options(), "test", split_seed=seed)
    assert list(tested.by_id()) == [example.id for example in corpus.splits["test"]]


def test_a_split_without_copies_is_drawn_as_earlier_releases_drew_it(tree):
    splits = read_corpus(tree({"x.csv": table(), **PHOTOS})).splits
    assert (splits["val"][0].id, splits["test"][0].id) == ("p1.jpg", "p7.jpg")


@pytest.mark.parametrize(
    "form",
    [
        lambda name, text: (f"img/{name[:2]}.json", {"caption": text, "width": 8}),
        lambda name, text: (f"img/{name}.json", [text]),
        lambda name, text: (f"captions/{name[:2]}.txt", text),
        lambda name, text: (f"img/text/{name[:2]}.caption", text),
        lambda name, text: (f"labels/{name[:2]}.json", {"image": name, "annotations": [{"description": text}]}),
        lambda name, text: (f"img/{name[:2]}.csv", f"caption,author\n{text},Ann Lee\n"),
        lambda name, text: (f"img/{name[:2]}.csv", f"caption,author\r{text},Ann Lee,\r"),
        lambda name, text: (f"img/{name[:2]}.csv", f'caption, author\n{text}, "Lee, Ann"\n'),
        lambda name, text: (f"img/{name[:2]}.csv", f"Holiday photos,\n,\ncaption,author\n{text},Ann Lee\n"),
        lambda name, text: (f"img/{name[:2]}.csv", f"sep=;\nCaption;Author\n{text};Lee, Ann\n"),
        lambda name, text: (f"img/{name[:2]}.csv", f"author\tcaption\nAnn Lee\t{text}\n"),
        lambda name, text: (f"img/{name[:2]}.csv", f"kind,caption\ndescription,{text}\n"),
        lambda name, text: (f"notes/batch_{name[1]}.csv", table(names=[name], said=[text])),
    ],
)
def test_captions_spread_over_many_files(tree, form):
    root = tree(dict(map(form, NAMES, SAID)), [f"img/{name}" for name in NAMES])
    assert pairs(read_corpus(root), root) == {f"img/{name}": text for name, text in zip(NAMES, SAID, strict=True)}


@pytest.mark.parametrize("row", ["A dog, running.", '"A dog.\nA pup.', "a" * 200_000], ids=["comma", "quote", "long"])
def test_a_sidecars_row_that_does_not_fit_is_refused(tree, row):
    root = tree({f"{name[:2]}.csv": f"caption\n{row}\n" for name in NAMES}, NAMES)
    with pytest.raises(CapzooError, match=r"p0\.csv: not a readable table .* in quotes"):
        read_corpus(root)


def test_a_sidecars_second_header_is_never_a_caption(tree):
    root = tree({f"{name[:2]}.csv": "Captions,\ncaption,author\nA dog runs.,Ann Lee\n" for name in NAMES}, NAMES)
    with pytest.raises(CapzooError, match=r"p0\.csv: lines 1 and 2 both look like its header"):
        read_corpus(root)


def test_parallel_trees_keep_folders_apart(tree):
    root = tree({f"en/{name[:-4]}.txt": text for name, text in zip(TWO_FOLDERS, SAID, strict=True)})
    tree({}, [f"img/{name}" for name in TWO_FOLDERS])
    assert pairs(read_corpus(root), root / "img") == dict(zip(TWO_FOLDERS, SAID, strict=True))
    tree({f"de/{name[:-4]}.txt": text for name, text in zip(TWO_FOLDERS, OTHER, strict=True)})
    with pytest.raises(CapzooError, match=r"both fit .*--data.captions"):
        read_corpus(root)
    assert pairs(read_corpus(root, captions=root / "de"), root / "img") == dict(zip(TWO_FOLDERS, OTHER, strict=True))


def test_raw_files_alone_are_refused_by_name(tree):
    names = [name.replace("jpg", "CR2") for name in NAMES]
    with pytest.raises(CapzooError, match="Raw files"):
        read_corpus(tree({"x.csv": table(names=names)}, names))


def test_two_columns_of_namesakes_in_other_folders_mean_a_question(tree):
    before, after = ([f"{folder}/{name}" for name in NAMES] for folder in ("before", "after"))
    root = tree({"x.csv": table("old,caption,new", after, names=before)}, before + after)
    with pytest.raises(CapzooError, match=r"several columns could hold the images.*--data.image_column"):
        read_corpus(root)
    assert sorted(pairs(read_corpus(root, image_column="new"), root)) == after


def test_names_that_differ_only_in_case_are_two_images_only_where_that_is_certain(tree):
    root = tree({"x.token": "A.JPG#0\tA dog runs.\na.jpg#1\tA brown dog.\n"}, ["a.jpg"])
    with pytest.raises(CapzooError, match=r"line 2: A.JPG and a.jpg differ only in case.*--data.image_column image"):
        read_captions(root, Options())
    assert len(read_captions(root, Options(image_column="image")).entries) == 2
    if not (root / "A.JPG").exists():  # where the file system tells them apart
        assert len(read_captions(tree({}, ["A.JPG"]), Options()).entries) == 2


def test_a_named_folder_of_photos_is_searched_for_the_stray_ones(tree):
    names = [*NAMES[:6], "more/p6.jpg", "more/p7.jpg"]
    root = tree({"x.csv": table()}, names)
    assert pairs(read_corpus(root, images=root), root) == dict(zip(names, SAID, strict=True))


def test_a_named_folder_of_captions_is_read_whole(tree):
    root = tree({"by/one.csv": table(), "by/two.csv": table(said=OTHER), **PHOTOS})
    with pytest.raises(CapzooError, match=r"--data.captions, or their folder"):
        read_corpus(root)
    assert read_captions(root, Options(), captions=root / "by").by_id()["p0.jpg"] == [SAID[0], OTHER[0]]
