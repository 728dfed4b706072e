"""Every form of labelled sequences gives the same rows, and every fault names its line."""

import gzip
import logging
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import zarr

import streamsvm
from streamsvm.options import InputOptions
from streamsvm.readers import identify
from streamsvm.readers.dna.dialect import looks_like_dna
from streamsvm.readers.reader import Reading
from streamsvm.readers.streams import HEAD_BYTES
from tests.support.data import flip_byte
from tests.support.dna import exported, fasta, peaks, sequences, table

X, Y = sequences(40, length=37)
TABLE = table(X, Y)


def each(form):
    return "".join(form.format(i=i, x=x, y=y) for i, (x, y) in enumerate(zip(X, Y, strict=True)))


def wrapped(X, y):
    records = (f">r label={label}\n{textwrap.fill(x, 10)}\n" for x, label in zip(X, y, strict=True))
    return "".join(records)


def convert(text, name="data.txt", **options):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return streamsvm.convert(name, "data.zarr", overwrite=True, **options)


FORMS = {
    "tabs": TABLE,
    "spaces": each("{y:+}  {x} \n"),
    "label last": each("{x},{y}\n"),
    "header": "label\tsequence\n" + TABLE,
    "spreadsheet": '\ufeff"id","seq","y"\r\n' + each('{i},"{x}",{y}.0\r\n'),
    "titles": "Acceptor sites\n\nis_site,window\n" + each("{y},{x}\n"),
    "a title of one word": "Acceptors\n" + TABLE,
    "a longer column of DNA": "label\tseq\tflank\n" + each("{y}\t{x}\t{x}{x}\n"),
    "commented header, and loci": "#id\tseq\tlabel\n" + each("1:{i}\t{x}\t{y}\n"),
    "R's write.table": '"seq" "label"\n' + each('"{i}" "{x}" {y}\n'),
    "comments and no last newline": "# sites\n\n" + TABLE.strip(),
    "soft-masked RNA": TABLE.lower().replace("t", "u"),
    "other ambiguity codes": TABLE.replace("N", "R", 2).replace("N", "y"),
    "fasta": each(">chr1:{i} label={y} strand=+\n{x}\n"),
    "fasta with remarks": each(">r{i}|LABEL= {y}|x\n;a remark\n{x}\n"),
    "wrapped fasta": wrapped(X, Y).replace("\n", "\r\n"),
    "joined tables": "\ufeff".join(
        f"label\tseq\n{table(X[it], Y[it])}" for it in (slice(9), slice(9, None))
    ),
    "joined fasta": "\ufeff" + wrapped(X[:9], Y[:9]) + "\ufeff" + wrapped(X[9:], Y[9:]),
    "gzip": gzip.compress(TABLE.encode()),
    "utf-16": TABLE.encode("utf-16"),
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_a_form_is_recognised_and_read(text):
    assert exported(convert(text)) == TABLE


@pytest.mark.parametrize("form", ["{x}\n", ">read {i}\n{x}\n"])
def test_labels_come_from_a_file_that_is_named_or_lies_beside(form):
    assert convert(each(form), "sites.fa").classes == []
    Path("sites.labels").write_text(each("{y}\n"))
    assert exported(convert(each(form), "sites.fa")) == TABLE
    Path("other").write_text("".join(f"{-y}\n" for y in Y))
    assert exported(convert(each(form), "sites.fa", label_file="other")) == table(X, -Y)
    for labels, message in (("1\n" * 39, "ends after 39 labels"), ("1\n" * 41, "more labels")):
        Path("sites.labels").write_text(labels)
        with pytest.raises(streamsvm.InputError, match=message):
            convert(each(form), "sites.fa")


def test_strings_from_python_make_the_same_store():
    from_python = streamsvm.convert((X, Y), "python.zarr")
    assert from_python.info()["fingerprint"] == convert(TABLE).info()["fingerprint"]
    with pytest.raises(streamsvm.InputError, match="Row 2 of X has a letter"):
        streamsvm.convert((["AC", "GT", "A-"], [1, 0, 1]), "bad.zarr")


@pytest.mark.parametrize("write", [table, wrapped])
def test_chunks_threads_and_blocks_lose_no_row(write, caplog):
    caplog.set_level(logging.INFO, "streamsvm")
    X, y = sequences(9000, length=141, ambiguous=0.002)
    stores = [
        convert(write(X, y), threads=threads, block_size="64KiB").info() for threads in (1, 2)
    ]
    ambiguous = "".join(X).count("N")
    assert stores[0] == stores[1]
    assert (stores[0]["ambiguous"], stores[0]["blocks"] > 10) == (ambiguous, True)
    assert f"{ambiguous:,} bases are ambiguous" in caplog.text
    assert exported("data.zarr") == table(X, y)


def test_a_base_takes_two_bits():
    X, y = sequences(5000, length=141, ambiguous=0)
    assert convert(table(X, y)).info()["bytes"] < 50 * len(X)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (f"1\t{X[0][1:]}-", "'-' is not a base"),
        (X[0], "has 1 column, but 2 are expected"),
        (f"site\t{X[0]}", "other rows have numbers"),
        (f"#N/A\t{X[0]}", "the label is '#N/A'"),
    ],
)
@pytest.mark.parametrize("line", [2, 3001])
def test_a_bad_row_is_named_or_skipped(row, message, line):
    good = (TABLE * 100).splitlines(keepends=True)
    text = "".join([*good[: line - 1], row + "\n", *good[line - 1 :]])
    with pytest.raises(streamsvm.InputError, match=f"data.txt, line {line}: .*{message}"):
        convert(text)
    assert not Path("data.zarr").exists()
    assert exported(convert(text, on_error="skip")) == TABLE * 100


def test_a_record_without_bases_is_named():
    with pytest.raises(streamsvm.InputError, match=r"line 3: .* has no bases"):
        convert(">a\nACGT\n>b\n>c\nAC\n")


@pytest.mark.parametrize("write", [table, wrapped])
def test_sequences_may_have_any_length(write):
    X, y = peaks(3000, shortest=1, longest=90)
    X[7] *= 3000
    store = convert(write(X, y).lower(), block_size="32KiB")
    store.verify()
    assert (store.info()["length"], store.features) == (None, len(X[7]))
    assert store.manifest.nonzeros == len("".join(X).replace("N", ""))
    assert exported(store) == table(X, y)
    from_python = streamsvm.convert((X, y), "python.h5", block_size="32KiB")
    assert from_python.manifest.fingerprint == store.manifest.fingerprint


def test_a_skipped_row_leaves_the_others_of_one_length():
    assert convert(TABLE + "site\tACGT\n", on_error="skip").info()["length"] == 37


def stored_names(store):
    blocks = range(len(store.blocks))
    names = [name for k in blocks for name in store.block_names(k).tolist()]
    return [names[k] for k in np.argsort(np.concatenate([*map(store.block_positions, blocks)]))]


@pytest.mark.parametrize("rows", [X, peaks(40)[0]], ids=["one length", "many"])
def test_names_keep_the_order_of_the_input(rows):
    names = ["", "chr1:5-9(+)", "größe", *(f"{'p' * k}{k}" for k in range(37))]
    pairs = zip(names, rows, strict=True)
    text = "".join(f">{name and f' {name} a remark'}\r\n{x}\r\n" for name, x in pairs)
    store = convert(text, block_size="1KiB")
    assert stored_names(store) == names
    with ThreadPoolExecutor(1) as pool:
        batches = identify("data.txt", InputOptions()).reader(Reading(1, 0)).batches(pool)
        assert [name for it in batches for part in it.parts(7) for name in part.names()] == names
    unnamed = convert("\n".join(rows), block_size="1KiB", format="dna")
    assert (unnamed.manifest.fingerprint, unnamed.block_names(0)) == (
        store.manifest.fingerprint,
        None,
    )


def test_joined_stores_keep_their_names_and_lengths():
    stores = [streamsvm.convert((X, Y), "a.zarr"), convert(fasta(["ACGTN", "AC"]))]
    joined = streamsvm.convert(stores, "joined.h5", file_labels=[0, 1], compress=True)
    assert stored_names(joined) == [""] * 40 + ["peak0", "peak1"]
    assert exported(joined) == table([*X, "ACGTN", "AC"], [0] * 40 + [1, 1])


@pytest.mark.parametrize(("word", "value"), [(0, 17), (0, 0), (1, 2), (3, 5)])
def test_a_frame_that_does_not_fit_its_row_is_unsound(word, value):
    store = convert("ACGTN\n" + "AC" * 20 + "\n", shuffle=False)
    arrays = {name: array.copy() for name, array in store.arrays("blocks/000000")}
    assert store.layout.is_sound(arrays)
    arrays["words"][word] = value
    assert not store.layout.is_sound(arrays)


@pytest.mark.parametrize(
    ("top", "form", "line"),
    [
        (f"sequence,label\n{'-' * 37},1\n", "{x},{y}\n", 2),
        (f"sequence,label\n<b>{X[0]}</b>&nbsp;,1\n", "{x},{y}\n", 2),
        ("label\tsequence\n-\t\n", "{y}\t{x}\n", 2),
        ("ACGT--------------\n", "{x}\n", 1),
        ("1\t\n0\t\n", "{y}\t{x}\n", 1),
        ("pos\tnull\n", "neg\t{x}\n", 1),
    ],
)
def test_a_damaged_first_row_is_not_taken_for_a_header(top, form, line):
    with pytest.raises(streamsvm.InputError, match=f"line {line}: "):
        convert(top + each(form))


@pytest.mark.parametrize(
    ("text", "classes"),
    [
        ("seq,label\nTTGA,CTAG\nACGT,GATA3\n", ["CTAG", "GATA3"]),
        ('>a [label=a donor]\nACGT\n>b label="a site" x\nACGT\n', ["a donor", "a site"]),
        ("y\tACGT\nn\tACGA\n", ["n", "y"]),
        ("dna\tACGT\nrna\tACGU\n", ["dna", "rna"]),
    ],
)
def test_labels_may_look_like_bases_or_have_spaces(text, classes):
    store = convert(text)
    assert (store.classes, store.rows, store.features) == (classes, 2, 4)


@pytest.mark.parametrize(
    "text",
    [
        "cat\ntag\n",
        "attack\nattack\nnormal 1:1\n",
        ">50K 1:1 2:3\n<=50K 1:2\n<=50K\n",
        "cat 1:2",
        "cat" + " 1:2" * 20_000,
        "1 # a\n-1 # a b\n",
        "gata\r" * 300 + "c qid:1 1: 2e-3 # 7\r",
    ],
    ids=lambda text: text[:12],
)
def test_libsvm_text_stays_libsvm(text):
    assert not looks_like_dna(text.encode())


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("1\tdark\n0\twarm\n" * 10, "Pass --label"),
        ('"a" "b" "label"\n"1" 1 2 "x"\n"2" 4 3 "z"\n', "table with commas or tabs"),
        ('"x" "z" "kind"\n"1" 1 2 "a"\n"2" 4 3 "a"\n', "table with commas or tabs"),
        (">p label=1\nMKWVHDAR\n>q label=0\nMSDKRYTV\n", "is FASTA, but .* pass --format dna"),
    ],
)
def test_words_of_ambiguity_codes_are_no_dna(text, fault):
    with pytest.raises(streamsvm.InputError, match=fault):
        convert(text)


def test_a_column_of_such_words_is_one_of_categories():
    store = convert("answer,label\n" + "bad,0\nsad,0\nyay,1\nmad,0\n" * 10)
    assert store.info()["categories"] == {"answer": 4}


def test_the_user_may_say_that_ambiguous_text_is_dna():
    assert exported(convert("1\tRYAK\n0\tCWSM\n", format="dna")) == "1\tNNAN\n0\tCNNN\n"


@pytest.mark.parametrize(
    "text",
    [
        each(">r{i} label=\n{x}\n"),
        each('>r{i} label="" x\n{x}\n'),
        each(">r{i} label= strand=+\n{x}\n"),
        "label,seq\n" + each(",{x}\n"),
        "seq,label\n" + each("{x},\n"),
    ],
    ids=["at the end", "quoted", "before a key", "first column", "last column"],
)
def test_empty_labels_are_refused(text):
    with pytest.raises(streamsvm.InputError, match="is empty"):
        convert(text)


def test_a_locus_at_the_end_of_the_head_is_no_pair():
    head = (each("1:{i}\t{x}\t{y}\n") * 40)[: HEAD_BYTES - 6] + "\n1:500"
    assert looks_like_dna(head.encode())


def test_fastq_is_named():
    with pytest.raises(streamsvm.InputError, match="is FASTQ"):
        convert(each("@r{i}\n{x}\n+\n{x}\n"))


@pytest.mark.parametrize("array", ["bases", "ambiguous"])
def test_damage_is_found(array):
    store = convert(TABLE)
    flip_byte(Path(f"data.zarr/blocks/000000/{array}/c/0/0"))
    with pytest.raises(streamsvm.DamagedError):
        streamsvm.train(store.path, wd_order=1)


def test_stock_zarr_reads_the_bases_as_specified():
    convert(TABLE, shuffle=False)
    block = zarr.open_group("data.zarr", mode="r")["blocks/000000"]
    codes = block["bases"][:][:, :, None] >> np.arange(30, -1, -2) & 3
    letters = np.array(list("ACGT"))[codes.reshape(len(X), -1)[:, :37]]
    letters[tuple(block["ambiguous"][:].T)] = "N"
    assert ["".join(row) for row in letters] == X
