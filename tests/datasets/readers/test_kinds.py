"""Other members of each kind of file: every one must give the same captions, or say why not."""

import io
import json
import random

import pytest

from capzoo.datasets.formats.entries import Options
from capzoo.datasets.formats.text import read_text
from capzoo.datasets.readers import read_corpus, read_references
from capzoo.datasets.readers.assemble import read_captions
from capzoo.errors import CapzooError

ONE = {"d1.jpg": ["A dog runs."], "c2.jpg": ["A cat's bed, empty."]}
TWO = {"d1.jpg": ["A dog runs.", "A brown dog."], "c2.jpg": ["A cat's bed, empty.", "A grey cat."]}
ROWS = [(name, texts[0]) for name, texts in ONE.items()]
RECORDS = [{"image": name, "caption": text} for name, text in ROWS]


def lines(form, header="", captions=ONE):
    return header + "".join(form.format(n=n, s=n[:2], c=c[0], all=c, e=c[-1]) + "\n" for n, c in captions.items())


def turns(text, role="role", user="user", bot="assistant", key="content"):
    said = [(user, "Describe it, please."), (bot, text), (user, "And what else?"), (bot, "Nothing at all.")]
    return [{role: who, key: what} for who, what in said]


def workbook(**sheets):
    import openpyxl

    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def parquet(records):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), buffer := io.BytesIO())
    return buffer.getvalue()


def by_photo(corpus):
    return {e.path.replace("\\", "/").rpartition("/")[2]: list(e.captions) for s in corpus.splits.values() for e in s}


def ids(corpus):
    return {name: [example.id for example in split] for name, split in corpus.splits.items()}


KINDS = {
    "under a key": ("x.json", {"name": "Pets", "description": "Some pets", "data": RECORDS}),
    "under two keys": ("x.json", {"dataset": {"version": 1, "items": RECORDS}}),
    "beside licences": ("x.json", {"licenses": [{"id": 1, "name": "CC BY 4.0"}], "annotations": RECORDS}),
    "under splits": ("x.json", {"info": "Pets", "train": RECORDS[:1], "validation": RECORDS[1:]}),
    "mappings under splits": ("x.json", {"train": dict(ROWS[:1]), "test": dict(ROWS[1:])}),
    "mapping under a key": ("x.json", {"version": 2, "captions": ONE}),
    "mapping of stems": ("x.json", {name[:2]: text for name, text in ROWS}),
    "mapping of records": ("x.json", {name: {"tags": "a, b", "caption": text} for name, text in ROWS}),
    "pandas by index": ("x.json", dict(enumerate(RECORDS))),
    "tokenised": ("x.json", {name: [text.split()] for name, text in ROWS}),
    "beside other records": ("x.json", {"annotators": [{"id": 1, "name": "Ann"}], "data": RECORDS}),
    "other key names": ("metadata.json", [{"pet_file_name": n, "additional_feature": c, "id": 1} for n, c in ROWS]),
    "coco with text": ("x.json", {"annotations": [{"image_id": n, "text": c} for n, c in ROWS]}),
    "sharegpt": ("x.json", [{"image": n, "conversations": turns(c, "from", "human", "gpt", "value")} for n, c in ROWS]),
    "content in parts": (
        "x.json",
        [
            {
                "messages": [
                    {"role": "system", "content": "You describe photos."},
                    {"role": "user", "content": [{"type": "image", "image": n}, {"type": "text", "text": "Say it."}]},
                    {"role": "assistant", "content": [{"type": "text", "text": c}]},
                ]
            }
            for n, c in ROWS
        ],
    ),
    "alpaca": ("x.json", [{"instruction": "Describe it.", "output": c, "images": [n]} for n, c in ROWS]),
    "id beside paths": ("x.csv", lines('7,{n},"{c}"', "id,source,caption\n")),
    "unknown header": ("x.csv", lines('{s},"{c}"', "ref,blurb\n")),
    "unknown header with a space": ("x.tsv", lines("{s}\t{c}", "ref\tthe words\n")),
    "stems with commas": ("x.csv", lines('{s},"{c}"')),
    "stems with tabs": ("x.txt", lines("{s}\t{c}")),
    "stems last": ("x.tsv", lines("{c}\t{s}")),
    "stems with spaces": ("x.txt", lines("{s} {c}")),
    "stems with numbers": ("x.txt", lines("{s}#enc#0 {c}")),
    "as caption prints": ("x.txt", lines("my photos/img/{n}: {c}")),
    "a note that says test": ("x.csv", f'image,caption,notes\nd1.jpg,A dog runs.,test\nc2.jpg,"{ROWS[1][1]}",\n'),
    "typed commas": ("x.csv", lines("{n},{c}")),
    "full-width header": ("x.csv", lines('{n},"{c}",a note', "ｉｍａｇｅ,ｃａｐｔｉｏｎ,notes\n")),
    "pandas index": ("x.csv", lines('0,{n},"{c}"', ",image,caption\n")),
    "a comment column": ("x.csv", lines('{n},looks fine,"{c}"', "image,comment,description\n")),
    "a flag column": ("x.csv", lines('{n},"{c}",False', "image,caption,is_rejected\nd1.jpg,Spam,True\n")),
    "sheet": (
        "x.xlsx",
        lambda: workbook(
            notes=[["Read me"]], data=[["Pets"], [], [None, "Image", "Caption"], *([None, *r] for r in ROWS)]
        ),
    ),
    "parquet": (
        "metadata.parquet",
        lambda: parquet([{"image": {"bytes": b"\xff", "path": n}, "text": [c]} for n, c in ROWS]),
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_one_caption_each(tree, kind):
    name, content = KINDS[kind]
    litter = {"config.json": {"name": "Pets", "description": "Some pets"}, "log.txt": "12:00 the run began\n"}
    root = tree({name: content() if callable(content) else content, **litter}, [f"img/{photo}" for photo in ONE])
    assert by_photo(read_corpus(root)) == ONE


@pytest.mark.parametrize(
    "text",
    [
        lines("{n}\t{c}\t{e}", "image\tcaptions\n", TWO),
        lines('{n},"{c}","{e}"', "image,Captions,,\n", TWO),
        lines('{n},"{c}","{e}"', "image,caption,caption\n", TWO),
        lines("{n},{all}", "image,caption\n", TWO),
        lines('{n},["{c}","{e}"]', "image,caption\n", TWO),
        lines('{n}\t["{c}", "{e}"]', "image\tcaption\n", TWO),
        lines('{n}\t("{c}", "{e}")', "image\tcaption\n", TWO),
        lines('{n}\tarray(["{c}", "{e}"], dtype=object)', "image\tcaption\n", TWO),
        lines('{n},"[""{c}""\n \'{e}\']"', "image,caption\n", TWO),
        lines('{n}\t{{"text": ["{c}", "{e}"]}}', "image\tcaption\n", TWO),
    ],
)
def test_several_captions_in_a_row(tree, text):
    assert read_references(tree({"x.csv": text})) == TWO


@pytest.mark.parametrize(
    "text",
    [
        "image,caption\nd.jpg,A dog runs.,check this\n",
        "image,caption\nd.jpg,A dog runs., A brown dog.\n",
        'image,caption\nd.jpg,"A dog runs","A brown dog"\n',
        "image\tcaption\nd.jpg\tA dog runs\t check this\n",
        "image,captions\nd.jpg,a dog runs, a brown dog\n",
        "image,caption,\nd.jpg,A dog, running\n",
        "image,caption,notes\nd.jpg,A dog, running\n",
        "image,caption\nd.jpg,['A dog.' ... 'A cat.']\n",
        'image,caption\nd.jpg,"A sign says \\"stop\\"."\n',
        "image,caption\n6.1E+18,A dog runs.\n",
    ],
)
def test_unclear_cells_are_refused_with_their_line(tree, text):
    with pytest.raises(CapzooError, match=r"x\.csv, line 2: "):
        read_references(tree({"x.csv": text}))


@pytest.mark.parametrize(
    ("name", "content", "image", "caption"),
    [
        ("x.csv", lines('{s},a note,"{c}",other words', "Pets\nRef No,A,B.text,C\n"), "ref no", "B.text"),
        ("x.tsv", lines("a note\t{c}\t{n}"), "3", "2"),
        ("x.txt", lines("{n}#de#0 Ein Tier\n{n}#en#0 {c}"), None, "en"),
        ("x.json", {"rows": [{"a": {"b": n}, "t": {"en": c, "de": "Ein Tier"}} for n, c in ROWS]}, "a.b", "t.en"),
        ("x.json", [{"views": ["x.jpg", n], "talk": turns(c)} for n, c in ROWS], "views.1", "talk.1.content"),
    ],
)
def test_columns_can_be_named(tree, name, content, image, caption):
    root = tree({name: content}, ONE)
    assert by_photo(read_corpus(root, image_column=image, caption_column=caption)) == ONE
    with pytest.raises(CapzooError, match=r"--data\.caption_column"):
        read_corpus(root / name, image_column=image, caption_column="absent")


@pytest.mark.parametrize("seed", range(4))
def test_usual_encodings_are_never_mistaken(tmp_path, seed):
    rng, path = random.Random(seed), tmp_path / "x"
    western = ["é", "’", "Größe", "¿qué?", "À É Î", "5€ ½", "ÅÄÖ åäö", "a dog", "{}[]#$"]
    for _ in range(25):
        encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
        words = western if encoding == "cp1252" else [*western, "狗", "✅", "Ã©", "ಗೋಡೆ", "\x1b[31m", "e\u0301"]
        text, notes = " ".join(rng.choices(words, k=rng.choice([1, 2, 9, 900]))), []
        path.write_bytes(text.encode(encoding))
        assert read_text(path, notes=notes) == text
        assert bool(notes) == (encoding == "utf-16" or (encoding == "cp1252" and not text.isascii()))


@pytest.mark.parametrize(("encoding", "text"), [("cp1251", "Собака"), ("shift-jis", "犬が走る"), ("utf-16-le", "Dog")])
def test_the_user_decides_the_encoding(tree, encoding, text):
    root = tree({"x.csv": f"image,caption\nd.jpg,{text}\n".encode(encoding)})
    read = read_captions(root, Options(encoding=encoding))
    assert (read.by_id(), read.notes) == ({"d.jpg": [text]}, [])
    if encoding != "utf-16-le":
        assert read_captions(root, Options(encoding=encoding, results=True)).by_id() == {"d.jpg": [text]}
        with pytest.raises(CapzooError, match="not utf-8 text"):
            read_captions(root, Options(encoding="utf-8"))
    with pytest.raises(CapzooError, match="klingon is unknown"):
        Options(encoding="klingon")


def test_ids_without_a_header_lose_no_row(tree):
    text = 'Pets\n7.0\tA dog runs.\n8\t"A cat\nsleeps."\n９\tA hen pecks.\n'
    assert read_references(tree({"x.tsv": text})) == {7: ["A dog runs."], 8: ["A cat sleeps."], 9: ["A hen pecks."]}


def test_sidecars(tree):
    files = {"a/1.txt": "A dog.\n\nA pup.\n", "a/2.PNG.txt": "A cat.", "b/1.caption": "A hen.", "b/1.txt": "tag, tag"}
    corpus = read_corpus(tree(files, ["a/1.jpg", "a/2.PNG", "b/1.jpg", "b/bare.jpg", "b/raw.CR2"]))
    assert {e.id: e.captions for split in corpus.splits.values() for e in split} == {
        "a/1.jpg": ("A dog.", "A pup."),
        "a/2.PNG": ("A cat.",),
        "b/1.jpg": ("A hen.",),
    }
    assert all(words in " ".join(corpus.notes) for words in ["several lines", "b/bare.jpg", "raw.CR2"])


def test_sidecars_yield_to_a_caption_file_and_not_to_img2datasets_records(tree):
    sidecars = {f"00000/{name[:2]}.txt": "From beside." for name in ONE}
    records = {"00000.parquet": parquet([{"key": "d1", "caption": "Of a download."}]), "00000_stats.json": {"count": 2}}
    root = tree(sidecars | records, [f"00000/{name}" for name in ONE])
    assert by_photo(read_corpus(root)) == {name: ["From beside."] for name in ONE}
    corpus = read_corpus(tree({"captions.json": ONE}))
    assert by_photo(corpus) == ONE
    assert "not the text files beside 2" in corpus.notes[0]


def test_boxes_beside_photos_are_no_captions(tree):
    with pytest.raises(CapzooError, match="holds no captions, only '0 0"):
        read_corpus(tree({f"{name[:2]}.txt": "0 0.5 0.5 0.1 0.2" for name in ONE}, ONE))


def table(*names):
    return "image,caption\n" + "".join(f"{name}.jpg,A photo\n" for name in names)


@pytest.mark.parametrize(
    "files",
    [
        {"training/metadata.csv": table("a"), "eval/metadata.csv": table("b"), "testing/metadata.csv": table("c")},
        {"my_train/metadata.csv": table("a"), "my_dev/metadata.csv": table("b"), "evaluation/metadata.csv": table("c")},
        {
            f"{s}-0000{i}-of-00002.csv": table(n)
            for s, i, n in [("train", 0, "a"), ("train", 1, "a"), ("val", 0, "b"), ("test", 0, "c")]
        },
        {"x.csv": table(*"abc"), "pets_train.txt": "a", "petsVal.txt": "b", "pets.test.txt": "c", "latest.txt": "a"},
        {"x.csv": table(*"abc"), "trainlist.txt": "a.jpg".encode("utf-16"), "valset.txt": "b", "testids.txt": "c"},
        {"x.csv": "image,caption,fold\na.jpg,A,train\nb.jpg,B,validate\nc.jpg,C,test\n"},
        {
            "x.xlsx": lambda: workbook(
                **{
                    s: [["image", "text"], [f"{n}.jpg", "A"]]
                    for s, n in zip(["Train", "Val", "Test"], "abc", strict=True)
                }
            )
        },
    ],
)
def test_more_ways_to_give_a_split(tree, files):
    root = tree({name: content() if callable(content) else content for name, content in files.items()})
    assert ids(read_corpus(root, need_images=False)) == {"train": ["a.jpg"], "val": ["b.jpg"], "test": ["c.jpg"]}


def test_images_whose_captions_are_all_rejected_or_not_yet_written_are_left_out(tree):
    def task(name, *annotations):
        done = [{"was_cancelled": off, "result": [{"value": {"text": [text]}}]} for text, off in annotations]
        return {"data": {"image": name}, "annotations": done, "predictions": [{"result": [{"value": {"text": "A b"}}]}]}

    tasks = [task(name, ("No good.", True), (text, False)) for name, text in ROWS]
    corpus = read_corpus(tree({"x.json": [task("new.jpg"), task("bad.jpg", ("No good.", True)), *tasks]}, ONE))
    assert by_photo(corpus) == ONE
    assert "left out 3 captions" in corpus.notes[0]
    assert "2 of the 4 images have no caption" in corpus.notes[1]


def test_what_was_used_and_passed_over_is_said(tree):
    files = {"x.csv": lines('1,{n},"{c}"', "id,source,caption\n"), "more/fr.csv": table("d1"), "test.txt": "c2"}
    corpus = read_corpus(root := tree(files, ONE))
    assert corpus.summary == (
        f"Read {root / 'x.csv'} (images in 'source', captions in 'caption'; passed over id), "
        "with the split in test.txt."
    )
    assert "fr.csv; --data.captions" in corpus.notes[0]


def test_the_files_that_were_considered_are_named(tree):
    with pytest.raises(CapzooError, match=r"no caption file found among notes\.docx, settings\.json\."):
        read_corpus(tree({"notes.docx": "PK", "settings.json": {"model": "a large one"}}, ONE))


@pytest.mark.parametrize(
    "cell",
    [
        "A dog runs|A brown dog",
        "A dog runs.; A brown dog.",
        "A dog runs\nA brown dog",
        "[A dog runs, A brown dog]",
        'c(""A dog runs"", ""A brown dog"")',
        "[b'A dog runs' b'A brown dog']",
    ],
)
def test_cells_that_may_hold_several_captions_get_a_notice(tree, cell):
    (note,) = read_captions(tree({"x.csv": f'image,captions\nd.jpg,"{cell}"\n'}), Options()).notes
    assert "each cell of 'captions' is read as one caption" in note


def test_ordinary_punctuation_gets_no_notice(tree):
    captions = {"a.jpg": "A dog runs; it is wet.", "b.jpg": "Flags of the U.S., on poles.", "c.jpg": "A cat. It naps."}
    assert read_captions(tree({"x.json": captions}), Options()).notes == []


def test_a_captions_words_do_not_become_captions_in_silence(tree):
    root = tree({"x.json": [{"image": "d.jpg", "caption": ["a", "dog", "runs"]}]})
    assert "every caption is one word (a, dog, runs)" in read_captions(root, Options()).notes[0]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *(("x.csv", f"image,caption_1,caption_2\nd.jpg,A dog.,{gap}\n") for gap in ["NA", "nan", "#N/A", "\\N"]),
        ("x.json", [{"image": "d.jpg", "caption_1": "A dog.", "caption_2": float("nan")}]),
    ],
)
def test_the_mark_of_a_missing_value_is_no_caption(tree, name, content):
    read = read_captions(tree({name: content}), Options())
    assert read.by_id() == {"d.jpg": ["A dog."]}
    assert "ignored 1 empty captions" in read.notes[0]


@pytest.mark.parametrize("form", ["{n} - {c}", "{n} 0 {c}", "{n} #1 {c}", "{n} 1. {c}"])
def test_a_dash_or_a_number_before_every_caption_is_no_part_of_it(tmp_path, form):
    (tmp_path / "captions.txt").write_text(lines(form))
    assert {name: list(texts) for name, texts in read_references(tmp_path / "captions.txt").items()} == ONE


def test_a_number_that_begins_a_caption_is_kept(tmp_path):
    (tmp_path / "captions.txt").write_text("d1.jpg 2 dogs run.\nc2.jpg 3 cats.\n")
    assert list(read_references(tmp_path / "captions.txt")["d1.jpg"]) == ["2 dogs run."]


def test_turns_may_name_their_speaker(tmp_path):
    records = [{"image": name, "conversations": turns(text, "speaker", key="text")} for name, text in ROWS]
    (tmp_path / "captions.json").write_text(json.dumps(records))
    assert {name: list(texts) for name, texts in read_references(tmp_path / "captions.json").items()} == ONE


@pytest.mark.parametrize("question", ["What is in {n}?", "<image> Say what {n} shows."])
def test_a_question_does_not_become_a_caption_in_silence(tree, question):
    answers = ONE | {"h3.jpg": ["A hen."]}
    root = tree({"x.json": [{"image": n, "text": [question.format(n=n), *c]} for n, c in answers.items()]})
    assert "--data.caption_column text.1" in read_captions(root, Options()).notes[0]
    read = read_captions(root, Options(caption_column="text.1"))
    assert (read.by_id(), read.notes) == (answers, [])
    assert read_captions(tree({"x.json": TWO | {"h3.jpg": ["Is it a hen?", "A hen."]}}), Options()).notes == []


def test_captions_that_are_tagged_with_languages_are_not_mixed(tree):
    def records(*more):
        return [{"image": n, "captions": [*more, *({"lang": "en", "text": t} for t in c)]} for n, c in TWO.items()]

    assert read_references(tree({"x.json": records()})) == TWO
    root = tree({"x.json": records({"lang": "de", "text": "Ein Tier."})})
    with pytest.raises(CapzooError, match=r"captions\.de\.text.*captions\.en\.text.*--data\.caption_column"):
        read_references(root)
    assert read_captions(root, Options(caption_column="captions.en.text")).by_id() == TWO


def test_rows_in_several_languages_get_a_notice(tree):
    rows = "".join(f"{n}.jpg,en,A dog.\n{n}.jpg,de,Ein Hund.\n" for n in range(75))  # a sample takes every second
    (note,) = read_captions(tree({"x.csv": "image,Language,caption\n" + rows}), Options()).notes
    assert "several languages (de, en)" in note


def test_lines_in_a_spreadsheets_cell_get_a_notice(tree):
    root = tree({"x.xlsx": workbook(a=[["image", "caption"], ["h3.jpg", "A hen.\nA bird."], *ROWS])})
    read = read_captions(root, Options())
    assert read.by_id() == ONE | {"h3.jpg": ["A hen. A bird."]}
    assert r"read as one caption, as in 'A hen.\nA bird.'" in read.notes[0]


def test_a_columns_name_does_not_beat_other_sentences_in_silence(tree):
    root = tree({"x.csv": lines('{n},"{c}",looks fine', "image,English,comment\n")})
    with pytest.raises(CapzooError, match=r"comment \('looks fine'\), English .*--data\.caption_column"):
        read_references(root)
