import pytest


def write_columns(study, header, *rows):
    ids = [f"s{number}" for number in range(len(rows))]
    return study.write_scans(*ids).write_table(
        f"id,{header}", *map(",".join, zip(ids, rows, strict=True))
    )


@pytest.mark.parametrize("name", ["SITE", "Site_ID", "scanner", "Centre", "NACCADC"])
def test_site_is_auto_detected_unless_disabled(study, name):
    cohort = study.write_column(name, 1, 1, "2.0", 2, "").load()
    assert (cohort.site_column, cohort.sites.tolist()) == (name, [*"1122", "unknown"])
    assert study.load(site="none").sites is None
    assert study.load(site=name).sites.tolist() == [*"1122"]


@pytest.mark.parametrize(("name", "cells"), [("site", "aaaa"), ("lesion_site", "aabb")])
def test_site_is_not_detected_in_constant_or_unrelated_column(study, name, cells):
    assert study.write_column(name, *cells).load().sites is None


def test_site_covariate_is_categorical(study):
    cohort = study.write_column("SITE", 1, 1, 2, 99).load(covariate="site")
    assert (cohort.covariates["SITE"].tolist(), cohort.sites) == (["1", "1", "2", "99"], None)


def test_scanner_joins_site_when_it_splits_one(study):
    write_columns(
        study, "site,scanner,centre", "a,GE,1", "a,GE,1", "a,Philips,1", "b,GE,2", "b,GE,2"
    )
    cohort = study.load()
    assert cohort.site_column == "site+scanner"
    assert cohort.sites.tolist() == ["a / GE", "a / GE", "a / Philips", "b / GE", "b / GE"]
    assert study.load(site=cohort.site_column).sites.tolist() == cohort.sites.tolist()


def test_relatives_share_group_code(study):
    write_columns(
        study, "Family_ID,ward", "F1,a", "F2,a", "F1,b", ",b", ",c", "F3,d", "F4,e", "F5,f"
    )
    assert study.load().people.tolist() == [0, 1, 0, 2, 3, 4, 5, 6]
    assert study.load(group="ward").people.tolist() == [0, 0, 1, 1, 2, 3, 4, 5]
    assert len(set(study.load(group="none").people)) == 8
    assert "Did you mean 'ward'" in study.get_error_message(group="wards")


@pytest.mark.parametrize(
    ("name", "cells", "n_people"),
    [("FID", "00011234", 7), ("FID", "00112233", 4), ("family", "ynynynyn", 8)],
)
def test_family_column_ignores_placeholders_and_classes(study, name, cells, n_people):
    assert len(set(study.write_column(name, *cells).load().people)) == n_people


def test_family_is_read_from_any_subject_row(study):
    rows = ("a,a1.nii,", "a,a2.nii,F1", "b,b1.nii,F1", "c,c1.nii,F2")
    study.write_scans("a1", "b1", "c1").write_table("subject,file,family", *rows)
    assert study.load().people.tolist() == [0, 0, 1]
