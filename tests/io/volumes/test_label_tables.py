import pytest

from neurodr.errors import InputError
from neurodr.io.volumes.label_tables import read_label_table

NAMES = {1: "Precentral_L", 2: "Area_4a", 17: "NA"}


def format_lines(layout, names=NAMES):
    return "".join(
        layout.format(value=value, name=name, less=value - 1, code=2000 + value, rank=40 - value)
        + "\n"
        for value, name in names.items()
    )


def format_fsl_xml(kind, index):
    labels = format_lines(f'<label index="{{{index}}}" x="1" y="2" z="3">{{name}}</label>')
    return f"<atlas><header><type>{kind}</type></header><data>{labels}</data></atlas>"


TABLES = {
    "bids.tsv": "index\tname\tcolor\n" + format_lines("{value}\t{name}\t#ff0000"),
    "reversed.csv": "name,abbreviation,index\n" + format_lines('"{name}",a very long code,{value}'),
    "clinica.tsv": "roi_value\troi_name\n0\tBackground\n" + format_lines("{value}\t{name}"),
    "pandas.csv": ",index,roi_value,roi_name\n" + format_lines("{less},{less},{value}.0,{name}"),
    "excel.csv": "My atlas;\n;\n Index ; NAME \n" + format_lines("{value} ; {name} ") + ";\n",
    "headless.csv": format_lines("{value},{name}"),
    "headed.txt": "ID\tLabel\n" + format_lines("{value}\t{name}"),
    "freesurfer.txt": "#No. Label Name: R G B A\n\n0 Unknown 0 0 0 0\n"
    + format_lines("{value}\t{name}    17 2\t1 0 # a note")
    + "# unused, in 2, 3\n",
    "itksnap.label": '# IDX -R- -G- -B- -A-- VIS MSH LABEL\n 0 0 0 0 0 0 0 "Clear Label"\n'
    + format_lines('  {value}  17  2  1  0.5  1  1    "{name}"'),
    "fsleyes.lut": format_lines("{value} 0.5 0.25 1.0 {name}"),
    "mricron.txt": "\n" + format_lines("{value} {name} {code}"),
    "mricron-codes.txt": format_lines("{rank} {name} {value}"),
    "aal.txt": format_lines("FAG {name} {value}"),
    "aal-tabs.txt": format_lines("FAG\t{name}\t{value}"),
    "bars.txt": format_lines("{value}|AB|{name}|1"),
    "plain.txt": "Regions of the atlas\n" + format_lines("{value} {name}"),
    "rgb.txt": format_lines("{value} {name} 10 20 30"),
    "hex.csv": format_lines("{value},{name},#a0b1c2"),
    "colours.csv": format_lines("{value},{name},10,20,30,255"),
    "tissues.txt": format_lines("{value}  {name}\t10 20 30 0 2"),
    "workbench.txt": format_lines("{name}\n{value} 10 20 30 255"),
    "aal3.txt": "1 Precentral_L 1\n2 Area_4a \n17 NA 17\n",
    "aalcat.txt": "1|2001|Precentral_L|1\n2|Area_4a|2|2\n17|NA|17|2\n",
    "name-first.csv": format_lines("{name},{value}"),
    "julich.xml": "<Atlas><Structures>"
    + format_lines('<Structure id="{code}" grayvalue="{value}">{name}</Structure>')
    + "</Structures></Atlas>",
    "fsl-label.xml": format_fsl_xml("Label", "value"),
    "fsl-probabilistic.xml": format_fsl_xml("Probabilistic", "less"),
    "fsl-misspelt.xml": format_fsl_xml("Probabalistic", "less"),
    "aal.xml": "<atlas><header><type>Label</type></header><data>"
    + format_lines("<label><index>{value}</index><name>{name}</name></label>")
    + "</data></atlas>",
}


@pytest.fixture
def read_names(tmp_path):
    def read_names(name, text, present=NAMES):
        (tmp_path / name).write_bytes(text.encode())
        return read_label_table(tmp_path / name, set(present))

    return read_names


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("name", TABLES)
def test_read_label_table_parses_every_layout(name, windows, read_names):
    text = "\ufeff" + TABLES[name].replace("\n", "\r\n") if windows else TABLES[name]
    assert read_names(name, text) == NAMES


@pytest.mark.parametrize(
    "layout",
    [
        "{value} {name}",
        "{value}\t{name}",
        "{value} {name} {code}",
        "{value}|{name}",
        "{value} 0.1 0.2 0.3 {name}",
        '{value} 1 2 3 1 1 1 "{name}"',
    ],
)
@pytest.mark.parametrize(
    "names",
    [
        {5: "Area 4", 2: "Area 6"},
        {1: "7Networks_LH_Vis_1", 2: "3rd Ventricle"},
        {9: "Insula", 4: "Area 2 left", 2: "Area 9"},
        {3: "Cingulate Gyrus, anterior division", 1: "Heschl's gyrus, H1 and H2"},
    ],
)
def test_read_label_table_preserves_spaces_digits_and_commas(layout, names, read_names):
    assert read_names("a.txt", format_lines(layout, names), names) == names


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "Insula\nPutamen\nCaudate\n", "never matched by position"),
        ("a.txt", "", "never matched by position"),
        ("a.txt", "0 Insula\n1 Putamen\n2 Caudate\n", "counts its regions from 0"),
        ("a.txt", "0 Insula\n1 Putamen\n2 Caudate\n3 Pons\n", "If label 0 is indeed"),
        ("a.csv", "1,Insula,left\n2,Putamen,left\n3,Pons,both\n", "nor their column guessed"),
        ("a.txt", "2001 Insula\n2002 Putamen\n2003 Caudate\n", "names only 0 of the atlas's 3"),
        ("a.txt", "1 Insula\n", "names only 1"),
        ("a.txt", "1 Insula\n2 Putamen\n2 Pallidum\n3 Caudate\n", "both Putamen and Pallidum"),
        ("a.txt", "1 Insula 3\n2 Putamen 1\n3 Caudate 2\n", "two columns"),
        ("a.csv", "index,name\n1,Insula\n2.5,Putamen\n", "line 3"),
        ("a.txt", "1 " * 5000, "line 1 has more than"),
        ("a.xml", "<atlas><label>", "cannot be read as a label table"),
    ],
)
def test_read_label_table_raises_input_error_for_mismatched_table(name, text, message, read_names):
    with pytest.raises(InputError, match=message):
        read_names(name, text, {1, 2, 3})
