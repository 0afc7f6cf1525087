"""A CSV of shapes and prices as a catalog."""

import json

import pytest

from provisor.api.catalogs import read_catalog, write_catalog
from provisor.api.files import load, load_catalog
from provisor.api.files.encodings import as_text
from provisor.cloud.ec2.prices import read_price_file
from provisor.model import keys
from provisor.model.errors import InvalidInput
from tests.api.samples import node, pod, save

CLEAN = "name,vcpu,memory_gib,usd_per_hour\nm5.large,2,8,0.096\nt3.nano,2,0.5,0.0052\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "p.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_catalog(tmp_path / "p.csv")

    return read


def test_a_row_is_a_type_with_its_labels_and_what_was_assumed_is_said(read):
    header = "name,arch,vcpu,memory_mib,allocatable_cpu_milli,max_pods,nvidia_gpus,gpu_name,usd_per_hour"
    catalog = read(f"{header}\ng5g.xlarge,aarch64,4,8192,3920,58,1,T4g,0.42")
    [kind] = catalog.types
    assert (kind.capacity["cpu"], kind.capacity["memory"], kind.capacity["pods"]) == (4000, 2**33, 58)
    assert (kind.allocatable["cpu"], kind.allocatable["nvidia.com/gpu"]) == (3920, 1)
    assert [(each.driver, each.count, each.capacity[0].value) for each in kind.slices] == [
        ("gpu.nvidia.com", 1, "15Gi")
    ]
    facts = {key.rpartition("instance-")[2]: value for key, value in kind.labels.items()}
    assert (
        facts.items() >= {keys.ARCH: "arm64", "category": "g", "generation": "5", "gpu-name": "t4g"}.items()
    )
    assert [(each.capacity_type, each.price) for each in kind.offerings] == [("on-demand", 0.42)] * 3
    assert "pods can use all of a machine's memory" in catalog.assumptions
    assert "pods can use all of a machine's CPU" not in catalog.assumptions
    assert read_catalog(write_catalog(catalog)) == catalog


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        b"Preise f\xfcr Mai;;;\n\nInstance Type;vCPUs;Memory (GiB);USD/h\n"
        b"M5.large;2;8;0,096\nt3.nano;2,0;0,5;0,0052",
        "name,cpu,memory,price\nm5.large,2,8 GiB,$0.096\nt3.nano,2,512Mi,0.0052 USD\n",
        CLEAN + "Total,4,8.5,0.1012\n",
        CLEAN + "Grand total:,,,0.1012\n",
        CLEAN + "Summe,4,8.5,0.1012\n",
        CLEAN + ",4,8.5,0.1012\n",
    ],
    ids=range(8),
)
def test_a_table_reads_the_same_however_it_was_saved(read, content):
    assert read(content) == read(CLEAN)


@pytest.mark.parametrize("mark", ".,")
def test_a_column_of_whole_numbers_has_thousands_and_no_fractions(read, mark):
    [kind] = read(f'name,vcpu,memory_mib,allocatable_cpu_milli,price\ns,4,"8{mark}192","3{mark}920",1').types
    assert (kind.capacity["memory"], kind.allocatable["cpu"]) == (2**33, 3920)


def test_a_price_files_totals_are_no_type_either(tmp_path):
    (tmp_path / "p.csv").write_text("name,usd_per_hour\nm5.large,1\nc5.large,2\nTOTAL,3\n")
    assert [each.instance_type for each in read_price_file(tmp_path / "p.csv")] == ["m5.large", "c5.large"]


@pytest.mark.parametrize(
    ("header", "cell"), [("eur_per_hour", "0,1"), ("price", "0,10 €"), ("Price (€)", "0,1")]
)
def test_the_currency_is_kept(read, header, cell):
    catalog = read(f"name;vcpu;memory_gib;{header}\nsmall;2;8;{cell}")
    assert (catalog.currency, catalog.types[0].offerings[0].price) == ("EUR", 0.1)


def test_a_text_file_is_a_table_or_a_manifest(read, tmp_path):
    (tmp_path / "table.txt").write_text(CLEAN.replace(",", "\t"))
    (tmp_path / "catalog.json.txt").write_text(json.dumps(write_catalog(read(CLEAN))))
    for name in ("table.txt", "catalog.json.txt"):
        assert load_catalog(tmp_path / name).types == read(CLEAN).types


def test_a_column_can_name_the_currency(read):
    assert read("name,vcpu,memory_gib,price,Currency\ns,2,8,0.1,eur\nt,2,8,0.1,\n").currency == "EUR"


def test_a_price_with_no_zone_holds_in_the_zones_of_the_other_rows(read):
    rows = "s,2,8,1,,\ns,2,8,0.3,a,Spot\ns,2,8,0.4,b,spot\nunknown,2,8,N/A,,"
    catalog = read(f"name,vcpu,memory_gib,price,zone,capacity_type\n{rows}")
    [kind] = catalog.types
    assert [(each.zone, each.price) for each in kind.offerings] == [
        ("a", 1),
        ("a", 0.3),
        ("b", 1),
        ("b", 0.4),
    ]
    assert "(1, such as unknown)" in catalog.assumptions[-1]


def test_with_no_zone_column_it_sells_where_the_nodes_are(tmp_path):
    (tmp_path / "p.csv").write_text(CLEAN)

    def zones(*items):
        return [
            each.zone
            for each in load([save(tmp_path, *items)], tmp_path / "p.csv").catalog.types[0].offerings
        ]

    assert zones(node("x", labels={keys.ZONE: "d"}), node("y", labels={keys.ZONE: "f"})) == ["d", "f"]
    assert zones(pod()) == ["zone-a", "zone-b", "zone-c"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("_gib", ""), "line 2: memory: it has no unit"),
        (CLEAN.replace("usd_per_hour", "usd_per_month"), "it has no column 'price'"),
        (CLEAN + "m5.large,2,8,0.2", "m5.large already has the price 0.096"),
        (CLEAN + "m5.large,4,8,0.096", "m5.large has another shape"),
        (CLEAN + "c5.large,,4,0.085", "line 4: vcpu: it is blank or 0"),
        (CLEAN + ",2,4,0.085", "line 4: name: it is blank"),
        (CLEAN + "c5.large,2,4,-1", "line 4: price: -1 is out of range"),
        (CLEAN + "c5.large,2,4,€1", "line 4: price: '€1' is not a number"),
        (CLEAN.split()[0], "it has 0 instance types"),
        ("name,vcpu,memory_gib,price,currency\ns,2,8,1,EUR\nt,2,8,1,USD", "line 3: currency: .*EUR"),
        ("name,vcpu,memory_gib,usd_per_hour,currency\ns,2,8,1,EUR", "line 2: currency: .*USD"),
        ("name,type,vcpu,memory_gib,price\ns,general,2,8,1", "the columns 'name' and 'type' both"),
    ],
    ids=range(12),
)
def test_what_cannot_be_read_for_sure_is_refused(read, content, message):
    with pytest.raises(InvalidInput, match=message):
        read(content)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize(
    "text", ["", "a", "x: ÄÖÜäöüßéèê¡¿©®±§¶", "m5 \u2013 €1\u00a0234", "é" + "a,b\n" * 9000], ids=range(5)
)
def test_text_survives_each_encoding_however_little_it_looks_like_prose(text, encoding):
    assert as_text(text.encode(encoding)) == text


def test_bytes_of_an_unknown_encoding_spoil_only_themselves():
    assert as_text(b"# \x81\x8d\x90\nname").endswith("\nname")
