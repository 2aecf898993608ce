"""The layouts of real corpora: comments, quotes, empty tokens, ids, and word/TAG."""

import csv
from io import BytesIO, StringIO

import pytest

from fastcrf import io


def read(text, **options):
    return list(io.read_columns(BytesIO(text.encode()), **options))


def words(sentences, column=0):
    return [[row[column] for row in rows] for rows in sentences]


@pytest.mark.parametrize("repeats", [1, 2, 60])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r\r\n", "\r\r\r\n", "\r"])
@pytest.mark.parametrize(
    ("comments", "rows"),
    [
        ("# sent_id = 7\n# text = Hej Oslo\n", "1\tHej\tO\n2\tOslo\tB-LOC\n3\t#\tO\n"),
        ("# sent_id = 7\n", "Hej _ _ O\nOslo _ _ B-LOC\n"),
        ("# id 4f\tdomain=en\n", "Hej _ _ O\n# _ _ O\nOslo _ _ B-LOC\n"),
        ("## 12\tHej <Oslo:LC>\n", "H\tO\n \tO\n#\tO\nO\tB-LC\n"),
        ("#\tsource\t[2009]\n", "1\tHej\tO\n2\tOslo\tB-LOC\n"),
        ("#\tsource\t[2009]\t\n", "1\tHej\tO\tO\n2\tOslo\tB-LOC\tO\n"),
        ("#\tsource\t[2009]\n", "Hej\tIN\tO\nOslo\tPN\tB-LOC\n"),
        ("#begin document (a); part 0\n", "Hej O\nOslo B-LOC\n"),
        ("#doc1\n#\n", "#hej\tO\nOslo\tB-LOC\n"),
        ('"# text = Hej, Oslo",\n', "Hej,O\nOslo,B-LOC\n"),
        ("# a note\n" * 150, "Hej\tO\nOslo\tB-LOC\n"),
    ],
    ids=range(11),
)
def test_comments_are_no_tokens(comments, rows, end, repeats):
    expected = read(rows, comments="")
    assert len(expected[0]) == rows.count("\n")
    assert read(((comments + rows + "\n") * repeats).replace("\n", end)) == expected * repeats


@pytest.mark.parametrize(
    "text",
    [
        "# # B-NP\n200 CD I-NP\n\n# # B-NP\n3 CD I-NP\n# # I-NP\n",
        "#\tO\n#oslo\tB-location\n\n#\tO\nhej\tO\n",
        "#\tSYM\n1\tNUM\n\n#\tSYM\n2\tNUM\n",
        "#a\n#b\n",
        "a,O\n#,O\n",
        "hej\tx\n##s\ty\n#\tz\n",
    ],
)
def test_the_token_hash_is_no_comment(text):
    assert sum(map(len, read(text))) == len(list(filter(None, text.split("\n"))))


def test_ids_before_every_sentence_are_comments_but_hashtags_are_not():
    ids = "".join(f"#tweet\t{i}\nhej\tintj\n\n" for i in range(9))
    assert words(read(ids)) == [["hej"]] * 9
    lemmas = "".join(f"#tag{i}\ttag{i}\nhej\thej\n\n" for i in range(9))
    assert words(read(lemmas)) == [[f"#tag{i}", "hej"] for i in range(9)]


@pytest.mark.parametrize(
    "text",
    [
        "# text = a\na\tnoun\nb\tverb\n\n# text = # a\n#\tsym\na\tnoun\n",
        "#\tsym\na\tnoun\n\n#b\tnoun\n",
    ],
)
def test_a_hash_with_a_rare_label_is_never_dropped_in_silence(text):
    with pytest.raises(ValueError, match="may be a comment or the token #"):
        read(text)
    assert ("#", "sym") in [row for rows in read(text, comments="# ") for row in rows]


def test_a_flag_settles_what_is_ambiguous():
    text = "# first\nHej intj\nOslo name\n"
    with pytest.raises(ValueError, match=r"line 1: .*--comments"):
        read(text)
    assert words(read(text, comments="# ")) == [["Hej", "Oslo"]]
    assert words(read(text, comments="")) == [["#", "Hej", "Oslo"]]
    assert words(read("% a\tb\nHej O\n# O\n", comments="%")) == [["Hej", "#"]]
    with pytest.raises(ValueError, match=r"line 4: .*--comments"):
        read("a\tO\nb\tO\n\n#unlabelled\nc\tO\n")


def test_sentence_ids_overrule_blank_rows():
    text = "1,a,O\n,,\n1,b,O\n\n2,c,O\n\n,d,O\n3,e,O\n"
    assert words(read(text, sentence_column=0), 1) == [["a", "b"], ["c", "d"], ["e"]]
    with pytest.raises(ValueError, match=r"column 0 is empty.*--sentence-column"):
        read(text)


@pytest.mark.parametrize("other", ['"', ",", '"so"', "5'3\""])
def test_quotes_stay_if_a_cell_shows_that_no_spreadsheet_wrote_them(other):
    def between_tabs(tokens):
        return "".join(f"{token}\tO\n" for token in tokens)

    for tokens in ['","', other, "b"], ["b", other, *["a"] * 500, '","']:
        assert words(read(between_tabs(tokens))) == [tokens]
    late = ['","', *["a"] * 500, other]
    with pytest.raises(ValueError, match=r"line 502: .*--no-quotes"):
        read(between_tabs(late))
    assert words(read(between_tabs(late), quotes=False)) == [late]


def test_a_spreadsheets_quotes_go_unless_that_is_overruled():
    text = 'a\tO\n","\tO\n""""\tO\n'
    assert words(read(text)) == [["a", ",", '"']]
    assert words(read(text, quotes=False)) == [["a", '","', '""""']]
    assert words(read('a,O\n",O\n', quotes=False)) == [["a", '"']]


def conllu(*forms, more=""):
    return "".join(f"{i}\t{form}" + "\t_" * 8 + f"{more}\n" for i, form in enumerate(forms, 1))


def test_conllu_keeps_its_quotes_and_further_columns():
    assert words(io.read_conllu(StringIO(conllu(",", '","'))), 1) == [[",", '","']]
    text = conllu("a", "b", more="\tX") + "\n" + conllu("c", more="\tY\tZ") + "\n" + conllu("d")
    assert words(io.read_conllu(StringIO(text)), -1) == [["X", "X"], ["Z"], ["_"]]
    with pytest.raises(ValueError, match=r"line 3: .*11 column"):
        list(io.read_conllu(StringIO(conllu("a", "b") + "3\tc\td\t_\t_\t_\tA=b\t0\t_\t_\t_\n")))


def test_conllu_plus():
    text = "# global.columns = ID FORM NE\n# text = a\n1-2\tab\t_\n1\ta\tO\n2\t#\tB-X\n"
    assert list(io.read_conllu(StringIO(text))) == [[("1", "a", "O"), ("2", "#", "B-X")]]
    text = "# global.columns = FORM NE\n# text = a\n#\tO\nb\tB-X\n"
    assert list(io.read_conllu(StringIO(text))) == [[("#", "O"), ("b", "B-X")]]


@pytest.mark.parametrize(
    ("line", "row"),
    [
        ("\tO", ("", "O")),
        (",O", ("", "O")),
        (" O", ("", "O")),
        ("  O", (" ", "O")),
        ("\tN\tO", ("", "N", "O")),
    ],
)
def test_a_token_may_be_empty_or_a_space(line, row):
    usual = line[0].join(["a", *row[1:]])
    assert read(f"{usual}\n{line}\n{usual}\n")[0][1] == row
    assert read(f"{line}\n{usual}\n{usual}\n")[0][0] == row


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Oslo,,\na,N,O\nb,V,O\n", "line 1: .*title, pass over it with --skip 1"),
        ("a,O\n" * 9 + '"b\nc",O\n', "line 10: .*cannot span lines"),
        ("a,O\nb\tc,O\nd,O\n", "line 2: .*--separator"),
    ],
)
def test_what_a_spreadsheet_adds_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("header", "rows", "repeats"),
    [
        ("Wort\tKlasse\n", "a\tO\nb\tB-X\n", 1),
        ("WORT\tKLASSE\n", "a\tO\nb\tB-X\n", 1),
        ("0\t1\n", "a\tO\nb\tB-X\n", 1),
        ("mot\tcatégorie\n", "le\tDET\nchat\tNOM\n", 1),
        ("Wort\tPOS\n", "der\tART\nHund\tNN\n", 6),
        ("词\t词性\n", "我\tr\n来\tv\n", 1),
        ("wort\twortart\n", "der\tart\nHund\tnomen\n", 110),
    ],
)
def test_other_column_names_are_refused_until_they_are_skipped(header, rows, repeats):
    text, expected = header + rows * repeats, read(rows * repeats)
    with pytest.raises(ValueError, match=r"line 1: .*--skip 1.*--no-header"):
        read(text)
    with pytest.raises(ValueError, match="line 1: "):
        read((text + rows * 5) * 2)
    assert read(text, skip=1) == expected
    assert read(text * 2, skip=1) == expected * 2
    assert read(text, header=False)[0][0] == tuple(header.split())


@pytest.mark.parametrize(
    "text",
    [
        "a\tRARE\nb\tO\n",
        "Oslo\tB-LOC\n" + "a\tO\nb\tB-X\n" * 100,
        "Oh\tINTJ\n" + "a\tDET\nb\tNOUN\n" * 200,
        "[CLS]\tX\na\tO\nb\tB-X\n\n" * 50,
        "text\tentity\na\tother\nOslo\tentity\n",
    ],
    ids=range(5),
)
def test_a_first_row_with_a_rare_label_or_a_usual_name_is_still_a_token(text):
    assert read(text)[0][0] == tuple(text.split("\n")[0].split("\t"))


def test_a_skipped_row_of_data_is_not_dropped_where_it_comes_again():
    assert words(read("the\tDT\na\tDT\ndog\tNN\nthe\tDT\n", skip=1)) == [["a", "dog", "the"]]


@pytest.mark.parametrize("again", ["word,tag", "\ufeffword,tag", "Word,Tag", '"word","tag"'])
@pytest.mark.parametrize("skip", [0, 1])
def test_a_header_is_passed_over_wherever_joined_files_repeat_it(again, skip):
    text = f"word,tag\nword,O\nOslo,B-LOC\n{again}\nHi,O\n"
    assert words(read(text, skip=skip)) == [["word", "Oslo"], ["Hi"]]


def test_a_header_names_the_sentence_ids_which_begin_again_in_a_joined_file():
    text = "sentence_id,word,tag\n1,a,O\n1,b,O\n2,c,O\nsentence_id,word,tag\n2,d,O\n"
    assert words(read(text), 1) == [["a", "b"], ["c"], ["d"]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("separator", "\t,;")
def test_a_commented_corpus_that_went_through_a_spreadsheet(separator, encoding):
    rows = [("1", "Åsa", "B-P"), ("2", ",", "O"), ("3", '"', "O"), ("4", "#", "O")]
    out = StringIO()
    comments = [("# sent_id = 1", "", ""), ('# text = Åsa, "#', "", "")]
    csv.writer(out, delimiter=separator).writerows([*comments, *rows, ("",) * 3] * 2)
    source = BytesIO(out.getvalue().encode(encoding))
    assert list(io.read_columns(source, encoding=encoding)) == [rows] * 2


def test_words_with_slashed_tags():
    text = "# a note\n\tThe/DT  1/2/CD //SYM\r\n\n#/# a\u00a0b/X"
    assert list(io.read_tagged(StringIO(text))) == [
        [("The", "DT"), ("1/2", "CD"), ("/", "SYM")],
        [("#", "#"), ("a\u00a0b", "X")],
    ]
    for token in "dog", "dog/", "/NN":
        with pytest.raises(ValueError, match=f"line 2: '{token}' is not a word"):
            list(io.read_tagged(StringIO(f"a/B\nThe/DT {token}")))


@pytest.mark.parametrize("separator", "\t,; ")
@pytest.mark.parametrize("header", ["", "word|tag\n"])
@pytest.mark.parametrize(
    "title",
    ["My own corpus\n", "My own corpus|\n|\n", "Corpus\n\n", "My corpus\n\nAs of May 2024\n\n"],
)
def test_a_title_is_passed_over_wherever_joined_files_repeat_it(title, header, separator):
    text = (title + header + "To|O\nOslo|B-LOC\n|\n" * 9).replace("|", separator)
    assert words(read(text * 2)) == [["To", "Oslo"]] * 18


@pytest.mark.parametrize(
    "text",
    ["New York B-LOC\nis O\nfar O\n", "Ann N\nis V O\nEk N B-PER\n", "a\tb\tc\nd\tO\ne\tO\n"],
)
def test_a_damaged_first_row_is_no_title(text):
    with pytest.raises(ValueError, match=r"line 1: .* column"):
        read(text)


def test_a_header_that_only_the_second_of_two_joined_files_has():
    assert words(read("a,O\nb,B-X\nWord,Tag\nc,O\n")) == [["a", "b"], ["c"]]


@pytest.mark.parametrize("before", [0, 30])
@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("WORT\tKLASSE\n", "der\tART\nHund\tNN\n"),
        ("palabra\tetiqueta\n", "el\tdet\nperro\tnombre\n"),
        ("Lexem\tKlasse\n", "a\tO\nb\tB-X\n"),
    ],
)
def test_other_column_names_are_refused_anywhere_however_they_are_spelled(header, rows, before):
    with pytest.raises(ValueError, match=f"line {2 * before + 1}: .*column names"):
        read(rows * before + header + rows * 3)


@pytest.mark.parametrize("gap", [1, 200])
def test_a_doubled_tab_in_one_row(gap):
    assert read("a\tN\tO\n" * gap + "b\t\tN\tO\n" + "a\tN\tO\n")[0][gap] == ("b", "N", "O")


def test_comments_with_several_prefixes():
    text = "% made today\n# sent_id = 1\n// checked by two\n5\tO\n%\tO\n"
    assert words(read(text)) == words(read(text, comments=["% ", "# ", "//"])) == [["5", "%"]]


@pytest.mark.parametrize("separator", "\t ")
@pytest.mark.parametrize("name", ["s", "sentence"])
def test_each_element_of_a_vertical_file_is_a_sentence(name, separator):
    sentence = f'<{name} id="1">\nHi|INTJ\n<g/>\n<|SYM\n</{name}>\n'.replace("|", separator)
    for text in sentence * 2, f'<doc title="A b">\n{sentence * 2}</doc>\n':
        assert read(text) == [[("Hi", "INTJ"), ("<", "SYM")]] * 2


def test_elements_within_a_sentence_do_not_end_it():
    assert words(read("<s>\nTo\tP\n<name>\nOslo\tN\n</name>\n</s>\n")) == [["To", "Oslo"]]


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (b"PK\3\4\0", "ZIP"),
        (b"BZh91AY&SY\0", "not by gzip"),
        (b"PAR1\0", "parquet"),
        (b"[('To Oslo', {'entities': []})]", "Python"),
        (b"T1\tLOC 3 7\tOslo\n", "BRAT"),
        (b"__label__a Hi\n", "fastText"),
        (b"12|t|A title\n", "PubTator"),
        (b'{"text": "a"}\n', "jsonl"),
        (b"#FORMAT=WebAnno TSV 3.3\n1-1\t0-1\ta\t_\n", "webanno"),
    ],
)
def test_another_kind_of_file_is_refused_by_its_name(data, name):
    with pytest.raises(ValueError, match=name):
        list(io.read_columns(BytesIO(data)))


@pytest.mark.parametrize("separator", "\t ")
def test_a_table_whose_text_is_all_quoted(separator):
    text = '"word"|"tag"\n"New York"|"B-LOC"\n"is"|"O"\n'.replace("|", separator)
    assert read(text) == [[("New York", "B-LOC"), ("is", "O")]]


@pytest.mark.parametrize("top", ["", '<?xml version="1.0"?>\n', "<!-- #vrt word pos -->\n"])
@pytest.mark.parametrize("name", ["s", "sentence", "u"])
def test_a_vertical_file_keeps_its_sentences_whole_and_its_entities_as_text(name, top):
    sentence = f"<{name}>\n<ne>\nAT&amp;T\tN\n</ne>\n&lt;\tSYM\nR&D\tN\n</{name}>\n"
    rows = [("AT&T", "N"), ("<", "SYM"), ("R&D", "N")]
    assert read(f"{top}<doc>\n<p>\n{sentence * 2}</p>\n</doc>\n") == [rows] * 2
    assert read("&amp;\tO\n") == [[("&amp;", "O")]]


def test_a_column_of_whole_sentences_separates_them():
    text = "text,word,tag\nTo Oslo,To,O\nTo Oslo,Oslo,B-X\nHi you,Hi,O\nHi you,you,O\n"
    assert words(read(text), 1) == [["To", "Oslo"], ["Hi", "you"]]
    assert len(read("word,text,tag\nTo,to,O\nOslo,Oslo,B-X\nis,his,O\n")) == 1


def test_notes_may_be_sparse_and_a_blank_label_is_not_taken_for_unknown():
    text = "word,tag,notes\nTo,O,\nOslo,B-X,sure\nnow,O,\n"
    for title in "", "My corpus,,\n,,\n", "Source,news\nYear,2024\n", "# Made: today\n":
        assert words(read(title + text), 2) == [["", "sure", ""]]
    with pytest.raises(ValueError, match=r"line 2: .*means no span, write O; and only if"):
        read("word,tag\nTo,\nOslo,B-X\n")


def test_utf16_is_named():
    with pytest.raises(ValueError, match="--encoding utf-16"):
        list(io.read_columns(BytesIO("a\tO\n".encode("utf-16"))))
