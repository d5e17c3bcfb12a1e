"""The jar, and the starter beside it."""

from zipfile import ZipFile

import pytest
from build import TOOLS
from packages import DIST, JAR, run
from platforms import PLATFORMS, ROOT, VERSION


def test_one_jar_has_a_library_for_each_platform():
    found = {name for name in ZipFile(JAR).namelist() if name.startswith("resilience/native/")}
    assert found == {f"resilience/native/{p.name}/{p.system.jni}" for p in PLATFORMS.values()}


def test_the_maven_repository_has_that_jar_and_the_starter():
    repository = DIST / "maven/resilience"
    assert (repository / f"resilience/{VERSION}/{JAR.name}").read_bytes() == JAR.read_bytes()
    starter = "resilience-spring-boot-starter"
    assert ZipFile(repository / f"{starter}/{VERSION}/{starter}-{VERSION}.jar").testzip() is None


@pytest.mark.parametrize("version", [17, 25])
def test_the_example_runs(version):
    java = TOOLS / f"java-{version}/bin/java"
    assert run(java, "--version").startswith(f"openjdk {version}")
    options = ["-Xcheck:jni", "--enable-native-access=ALL-UNNAMED", "-XX:TieredStopAtLevel=1"]
    output = run(java, *options, "-cp", JAR, ROOT / "examples/java/src/main/java/Quotes.java")
    assert output == (ROOT / "tests/java/quotes.txt").read_text()
