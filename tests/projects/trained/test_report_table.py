"""The table that compares runs."""

from tests.projects.trained.fake_runs import fake_run, table


def test_seeds_are_grouped_and_rows_named_by_their_differences(cpe, tmp_path):
    with_cpe = {"PLUGINS": ["CPE"], "CPE": {"T": 4}}
    runs = [
        fake_run(tmp_path / "a", 30, WSOD={"PLUGINS": []}, LOG_PERIOD=1),
        fake_run(tmp_path / "b", 40, WSOD=with_cpe),
        fake_run(tmp_path / "c", 34, WSOD={"PLUGINS": []}, LOG_PERIOD=2, SEED=1),
        fake_run(tmp_path / "unfinished", WSOD=with_cpe, SEED=1),
    ]
    lines = cpe("report", *runs, runs[0]).out.splitlines()
    assert [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[:1] + lines[2:]] == [
        ["Run", "Seeds", "mAP (val)", "CorLoc (val)", "Part (val)"],
        ["PLUGINS=none", "2", "32.0 ± 2.8", "64.0 ± 5.7", "5.0 ± 0.0"],
        ["PLUGINS=CPE", "2", "40.0 (n=1)", "80.0 (n=1)", "5.0 (n=1)"],
    ]
    assert r"PLUGINS=none & 2 & 32.0 $\pm$ 2.8 &" in cpe("report", *runs, "--format", "latex").out
    assert [table(cpe, *runs)[0][f"mAP (val){end}"] for end in ("", " sd", " n")] == ["32.00", "2.83", "2"]
    assert all((run / "report.html").exists() for run in runs)


def test_ablations_name_only_their_own_change(cpe, tmp_path):
    base = {"T": 4, "ALPHA": 0.5}
    changes = ({}, {"T": 2}, {"ALPHA": 0.1})
    runs = [fake_run(tmp_path / str(i), 1, WSOD={"CPE": base | x}) for i, x in enumerate(changes)]
    assert [row["Run"] for row in table(cpe, *runs)] == ["base", "T=2", "ALPHA=0.1"]


def test_one_seed_twice_other_plug_in_code_and_other_data_are_not_pooled(cpe, tmp_path):
    twice = table(cpe, fake_run(tmp_path / "a", 1), fake_run(tmp_path / "b", 2, dataset="/other/val.txt"))
    assert [(row["Run"], row["mAP (gone/val.txt, all images)"]) for row in twice] == [
        ("a", "1.00"),
        ("b", ""),
    ]
    runs = [fake_run(tmp_path / str(seed), 1, SEED=seed, IMPORTS=["mine.py"]) for seed in range(3)]
    for run, source in zip(runs, ("x = 1", "x = 1", "x = 2"), strict=True):
        (run / "mine.py").write_text(source)
    assert [row["Seeds"] for row in table(cpe, *runs)] == ["2", "1"]


def test_names_stay_text_in_every_format(cpe, tmp_path):
    run = fake_run(tmp_path / r"=1+1 <b>|%_\x", 1)
    assert table(cpe, run)[0]["Run"] == r"'=1+1 <b>|%_\x"
    assert r"| =1+1 \<b\>\|%\_\\x |" in cpe("report", run).out
    latex = r"=1+1 \textless{}b\textgreater{}\textbar{}\%\_\textbackslash{}x & 1 &"
    assert latex in cpe("report", run, "--format", "latex").out


def test_a_path_with_and_without_the_home_folder_is_one_dataset(cpe, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    runs = [
        fake_run(tmp_path / str(seed), 10 + seed, path, SEED=seed, DATASETS={"TRAIN": [path]})
        for seed, path in enumerate(["~/val.txt", f"{tmp_path}/val.txt"])
    ]
    assert [row["mAP (val)"] for row in table(cpe, *runs)] == ["10.50"]
