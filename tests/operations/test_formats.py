"""What a reader sees in a document is in its text, or a warning says that it is not."""

import pytest

from mlxk.operations.documents import read_text
from support.documents import docx_of, pdf


@pytest.fixture
def text_of(tmp_path):
    def read(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_text(str(tmp_path / name))

    return read


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<table><tr><td rowspan=2>Tea<td>1<tr><td>3</table>", "| Tea | 1 | | | 3 |"),
        (
            "<table><tr><td>a<td rowspan=0 colspan=2>b<td>c<tr><td>d<td>e<tr><td>f<td>g</table>",
            "| a | b | | c | | d | | | e | | f | | | g |",
        ),
        ("<table><tr><td>a|b<td><h3>1</h3><h3>2</h3></table>", r"| a\|b | 1 2 |"),
        ("<table><tr><td>a<td><table><tr><th>b<th>c</table></table>", "a | b | c | | --- | --- |"),
        ("<address>St 1</address><details><summary>2</summary>5 mg</details>", "St 1 2 5 mg"),
        ("<select><option>10<option selected>20</select>", "10 [x] 20"),
        ("Sum<input value=47><input type=hidden value=x><input type=radio checked>", "Sum 47 [x]"),
        ("<ol><li>a<li value=9>b<li>c</ol>", "1. a 9. b 10. c"),
        ("<ol reversed><li>silver<li>gold</ol>", "2. silver 1. gold"),
        ("H<sub>2</sub>O, 10<sub>2</sub>", "H2O, 10~2~"),
        ("<math><mfrac linethickness=0><mi>n</mi><mi>k</mi></mfrac></math>", "n; k"),
        ('10<span style="vertical-align: super">3</span>', "10^3^"),
        ('<span style="text-decoration:line-through">100</span>80', "~~100~~80"),
        ("Done <progress value=7 max=10></progress>", "Done 7/10"),
        ('1<span style="display: block">2</span>3', "1 2 3"),
        ("<table><tfoot><tr><td>Sum<tbody><tr><td>1</table>", "| --- | | 1 | | Sum |"),
        ("<code>2<sup>31</sup>-1, 10<sub>2</sub>, <s>5</s>6</code>", "`2^31^-1, 10~2~, ~~5~~6`"),
        (
            "3<math><mfrac><mn>1</mn><mn>2</mn></mfrac></math>, <math><mi>n</mi></math>th",
            "3 1/2, nth",
        ),
        ("<math><menclose notation=updiagonalstrike><mn>5</mn></menclose><mn>6</mn>", "~~5~~ 6"),
        ("<p>10<noscript>5 items</noscript>", "10 5 items"),
        ('<html xmlns="http://www.w3.org/1999/xhtml"><script src="a"/><p>Red.', "Red."),
        ('5 <font face="Symbol">m</font>g, <span style="font-family: Symbol">a<!--b-->', "5 μg, α"),
        ('<math><mfenced open="|" close="|"><mn>-3</mn></mfenced>', "|-3|"),
        ("<math><mfenced><mn>0</mn><mn>1</mn></mfenced>", "(0, 1)"),
        ("<math><menclose notation=radical><mn>4</mn></menclose>", "√4"),
        ("<math><mn>6</mn><mo>÷</mo><mfrac><mn>1</mn><mn>2</mn></mfrac>", "6÷(1/2)"),
        ('12<span style="display:none">99</span>3<span hidden>4</span>', "12 99 3 4"),
        ("<strike>10</strike>20", "~~10~~20"),
        ("<del><p>One</p><p>Two</p></del><p>Three", "~~One~~ ~~Two~~ Three"),
        ("<ruby>a<rp>(</rp><rt>b</rt><rp>)</rp></ruby>", "a(b)"),
        ("Take <math><mn>2</mn><mfrac><mn>1</mn><mn>2</mn></mfrac></math>.", "Take 2 1/2."),
        (
            "<math><semantics><msup><mrow><mi>a</mi><mo>+</mo><mi>b</mi></mrow>\n"
            "<msqrt><mn>3</mn></msqrt></msup><annotation>tex</annotation></semantics></math>",
            "(a+b)^(√3)",
        ),
    ],
)
def test_html_reads_as_a_browser_shows_it(text_of, html, expected):
    assert f" {' '.join(text_of('a.html', html).split())}".endswith(f" {expected}")


def test_the_declaration_of_xhtml_is_no_text(text_of):
    assert text_of("a.xhtml", '<?xml version="1.0"?>\n<html><p>Red.</p></html>') == "Red."


def run(text, properties=""):
    return f"<w:r><w:rPr>{properties}</w:rPr><w:t>{text}</w:t></w:r>"


def math(name, text):
    return f"<m:{name}><m:r><m:t>{text}</m:t></m:r></m:{name}>"


def cell(text, properties=""):
    return f"<w:tc><w:tcPr>{properties}</w:tcPr><w:p>{run(text)}</w:p></w:tc>"


@pytest.mark.parametrize(
    ("xml", "expected"),
    [
        (f'<w:fldSimple w:instr="DATE">{run("1 May")}</w:fldSimple>', "1 May"),
        (f"<w:dir>{run('right')}</w:dir>", "right"),
        (f'{run(1)}<w:r><w:br w:type="page"/></w:r>{run(2)}<w:r><w:cr/></w:r>{run(3)}', "1 2 3"),
        (f"<w:del>{run('old')}</w:del><w:ins>{run('new')}</w:ins>", "new"),
        (run("5 m\uf06d", '<w:rFonts w:ascii="Symbol"/>') + run("g"), "5 μμg"),
        (run(100, "<w:dstrike/>") + run(200, '<w:dstrike w:val="0"/>'), "~~100~~200"),
        (run(10) + run(3, '<w:position w:val="8"/>'), "10^3^"),
        (run(10) + run(3, '<w:rStyle w:val="Power"/>'), "10^3^"),
        (
            '<w:r><w:rPr><w:rStyle w:val="Power"/></w:rPr><w:footnoteReference w:id="1"/></w:r>',
            "^[1]^ 1. ↑",
        ),
        (math("oMath", "d=25"), "d=25"),
        ("<w:r><w:t>3</w:t></w:r>" + math("oMath", "1/2"), "3 1/2"),
        (f"<m:oMath><m:f><m:fPr/>{math('num', 'a+b')}{math('den', 2)}</m:f></m:oMath>", "(a+b)/2"),
        (f"<m:oMath><m:rad><m:deg/>{math('e', 2)}</m:rad></m:oMath>", "√2"),
        (
            '<m:oMathPara><m:oMath><m:nary><m:naryPr><m:chr m:val="∑"/></m:naryPr>'
            f"{math('sub', 'i=1')}{math('sup', 'n')}<m:e><m:d>{math('e', 'i')}</m:d></m:e>"
            "</m:nary></m:oMath></m:oMathPara>",
            "∑_(i=1)^n (i)",
        ),
    ],
)
def test_a_paragraph_reads_as_word_shows_it(text_of, xml, expected):
    assert " ".join(text_of("a.docx", docx_of(f"<w:p>{xml}</w:p>")).split()) == expected


def test_cells_of_a_docx_stay_in_their_columns(text_of):
    rows = [
        cell("Tea", '<w:vMerge w:val="restart"/>') + cell(1),
        cell("", "<w:vMerge/>") + cell(2),
        '<w:trPr><w:gridBefore w:val="1"/></w:trPr>' + cell(3),
    ]
    table = f"<w:tbl><w:tr>{'</w:tr><w:tr>'.join(rows)}</w:tr></w:tbl>"
    assert text_of("a.docx", docx_of(table)).endswith("| Tea | 1 |\n|  | 2 |\n|  | 3 |")


@pytest.mark.parametrize(
    ("xml", "warning"),
    [
        ("<w:altChunk/>", "embeds a document"),
        (f"<w:p><w:drawing><w:shape>{run('Boxed')}</w:shape></w:drawing></w:p>", "cannot be read"),
        (f"<w:p><w:del>{run('Deleted')}</w:del>{run('a &amp; b')}</w:p>", ""),
    ],
)
def test_text_that_a_docx_loses_is_warned_of(mlxk, xml, warning):
    ran = mlxk("split", stdin=docx_of(f"<w:p>{run('Seen.')}</w:p>{xml}"))
    assert ran.one["text"].startswith("Seen.")
    assert warning in ran.stderr if warning else ran.stderr == ""


def test_a_pdf_keeps_what_was_filled_in(text_of):
    annotations = [
        "/Subtype /Widget /FT /Tx /T (f1) /TU (Amount) /V (4711 EUR)",
        "/Subtype /Widget /FT /Tx /T (blank)",
        "/Subtype /Widget /FT /Btn /T (paid) /V /Yes /AS /Yes /AP << /N << /Yes 5 0 R >> >>",
        "/Subtype /FreeText /Contents (Typed on top)",
        "/Subtype /Text /Contents (A comment)",
    ]
    text = text_of("a.pdf", pdf("Invoice", annotations=annotations))
    assert text == "Invoice\nAmount: 4711 EUR\npaid: Yes\nTyped on top"


@pytest.mark.parametrize("offset", [0, 5, 25, 50])
def test_a_damaged_page_is_warned_of(mlxk, offset):
    content = pdf("\n".join(f"Line {n}" for n in range(30)), "Sound.", compressed=True)
    assert mlxk("split", stdin=content).stderr == ""
    damaged = bytearray(content)
    damaged[content.index(b"stream\n") + 7 + offset] ^= 4
    (mlxk.home / "a.pdf").write_bytes(damaged)
    assert "a.pdf is damaged after byte" in mlxk("split", "a.pdf").stderr


def test_pdfs_in_a_row_are_warned_of(mlxk):
    assert "several PDFs" in mlxk("split", stdin=pdf("One.") + pdf("Two.")).stderr


@pytest.mark.parametrize(
    ("rest", "is_lost"),
    [
        ("<!-- a -><p>Two", True),
        ("<style><p>Two</p>", True),
        ("<!-- <p> -->", False),
        ('<a href="x>Two</a>', True),
        ("<script>Two", True),
        ("<table><tr><td>Two</html>", False),
    ],
)
def test_html_that_ends_inside_a_comment_is_warned_of(mlxk, rest, is_lost):
    assert ("ends inside" in mlxk("split", stdin=f"<html><p>One{rest}\r\n").stderr) == is_lost
