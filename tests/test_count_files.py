"""A file that a count file lists, and that never comes."""

import pytest
from support import csv_text, series

AFTER = pytest.mark.parametrize("after", ["keep", "delete", "rename"])


def send(site, name, day=0):
    site.write(f"src/{name}", csv_text(series([day, day + 1, day + 2], name.split("/")[-1])))


def outcome(site):
    """The exit code, what the run says, and whether the stored check passes."""
    result = site.run()
    passed = site.one("SELECT bool_and(passed) FROM checks WHERE check_name = 'listed_files'")
    return result.exit_code, [problem.cause for problem in result.problems], passed


WELL = (0, [], True)
MISSING = (1, ["all.chk lists 456.txt, which has not come"], False)


def start(site, after):
    site.section("sources.f", path="src", files=["*.txt"], count_file="all.chk", after=after)
    site.write("src/all.chk", "123.txt;3;20240304\n456.txt;3;20240304\n")
    send(site, "123.txt")


@AFTER
def test_it_fails_each_run_until_the_file_comes(site, after):
    start(site, after)
    assert [outcome(site), outcome(site)] == [MISSING, MISSING]
    version = site.workspace.snapshot().version
    assert (site.workspace.has_work(), site.run().version) == (False, version)
    assert ["456.txt" in text for source in site.project.sources() for text in source["problems"]] == [True]
    send(site, "456.txt")
    assert [outcome(site), outcome(site)] == [WELL, WELL]
    assert (site.folder / "src/all.chk").exists() == (after == "keep")


def test_yesterdays_file_of_that_name_does_not_count(site):
    start(site, "delete")
    send(site, "456.txt")
    assert outcome(site) == WELL
    site.write("src/all.chk", "123.txt;3;20240304\n456.txt;3;20240304\n")
    send(site, "123.txt", day=1)
    assert outcome(site) == MISSING


@AFTER
@pytest.mark.slow
def test_it_outlasts_its_count_file(site, after):
    start(site, after)
    site.run()
    site.write("src/all.chk", "789.txt;3;20240305\n")
    send(site, "789.txt")
    assert outcome(site) == MISSING
    send(site, "456.txt")
    assert outcome(site) == WELL
    assert site.rows("SELECT status, rows_declared FROM deliveries WHERE name = '456.txt'") == [("loaded", 3)]


@pytest.mark.parametrize("given_up", ["456.txt", "456.txt;*;20240304"])
def test_giving_up(site, given_up):
    start(site, "delete")
    assert outcome(site) == MISSING
    site.configure(tables=f'given_up = ["{given_up}"]')
    assert (site.workspace.has_work(), outcome(site)) == (True, WELL)


def test_loading_it_by_name_settles_it(site):
    start(site, "keep")
    site.run()
    assert site.run(site.write("mail/456.txt", csv_text(series([1, 2, 3])))).exit_code == 0
    assert [outcome(site), outcome(site)] == [WELL, WELL]


def test_a_kept_file_that_the_sender_clears_away_has_come(site):
    start(site, "keep")
    send(site, "456.txt")
    site.run()
    (site.folder / "src/123.txt").unlink()
    assert outcome(site) == WELL


def test_each_folder_answers_for_itself_and_other_lines_are_passed_over(site):
    site.section("sources.f", path="src", files=["*.txt"], count_file="*.chk")
    for folder in ("a", "b"):
        site.write(f"src/{folder}/all.chk", "name;rows\n/out/1.txt;3\nother.dat;9\ntotal;12\n")
    send(site, "a/1.txt")
    assert outcome(site) == (1, ["b/all.chk lists 1.txt, which has not come"], False)


def test_a_count_file_of_one_file_comes_alone(site):
    site.section("sources.f", path="src", count_file="{stem}.chk", after="delete")
    site.write("src/1.chk", "1.txt;3\n")
    assert (site.workspace.has_work(), outcome(site)) == (True, (1, ["1.chk lists 1.txt, which has not come"], False))
    send(site, "1.txt")
    assert (outcome(site), list((site.folder / "src").iterdir())) == (WELL, [])
