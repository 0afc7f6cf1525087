import pytest

from provisor.cloud import Options, load, parse_options
from provisor.cloud.fake import FakeCloud
from provisor.model.errors import InvalidInput, ProvisorError
from tests.cloud.fake_rig import CATALOG


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put a package with one provider where Python will find it."""

    def install(name, plugin):
        module = f"plugin_{tmp_path.name}"
        (tmp_path / f"{module}.py").write_text(f"from provisor.cloud import *\nPLUGIN = {plugin}\n")
        metadata = tmp_path / f"{module}-1.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Name: {module}\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text(f"[provisor.providers]\n{name} = {module}:PLUGIN\n")
        monkeypatch.syspath_prepend(tmp_path)

    return install


def test_the_fake_cloud_is_a_plugin():
    assert isinstance(load("fake", Options(catalog=CATALOG)), FakeCloud)


def test_another_package_adds_a_provider(install):
    install("mine", "Plugin(INTERFACE, lambda options: options.values['url'], {'url': 'where it is'})")
    assert load("mine", Options(values=parse_options(["url=old", " url = a=b"]))) == "a=b"


@pytest.mark.parametrize(
    ("name", "plugin", "message"),
    [
        ("mine", "Plugin(99, print)", "written for interface 99"),
        ("mine", "print", "is not a provisor.cloud.Plugin"),
        ("mine", "__import__('absent_library')", "cannot be loaded.*absent_library"),
        ("fake", "Plugin(INTERFACE, print)", "several packages provide 'fake'"),
    ],
)
def test_a_plugin_that_cannot_be_used_is_refused(install, name, plugin, message):
    install(name, plugin)
    with pytest.raises(ProvisorError, match=message):
        load(name, Options())


@pytest.mark.parametrize(
    ("name", "option", "message"),
    [
        ("gce", "a=b", "use one of .*ec2, fake"),
        ("fake", "boot=1", "no option 'boot'; use one of boot-seconds"),
        ("fake", "boot-seconds", "write it as key=value"),
        ("fake", "boot-seconds=soon", "not a number of seconds"),
        ("fake", "boot-seconds=-1", "not a number of seconds"),
    ],
)
def test_a_wrong_flag_says_what_is_right(name, option, message):
    with pytest.raises(InvalidInput, match=message):
        load(name, Options(catalog=CATALOG, values=parse_options([option])))
