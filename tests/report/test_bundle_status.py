"""What the report states about a bundle that is infeasible, incomplete or benchmarked again."""

import shutil

from optuna_probenas.report.recommendation import describe_recommendation
from optuna_probenas.storage.bundles import read_model_metadata


def test_describe_recommendation_does_not_recommend_infeasible_model(bundle):
    metadata = read_model_metadata(bundle).replace(violated_constraints=["params"])
    text = describe_recommendation(metadata)
    assert text.endswith("violates the limit on params")
    assert "Deploy" not in text


def test_report_shows_later_benchmark_and_missing_file(
    trained_run, bundle, run_cli_in_process, tmp_path
):
    path = shutil.copytree(trained_run.path, tmp_path / "run")
    report_path = path / "report.html"
    status, _, _ = run_cli_in_process("measure", path)
    assert status == 0
    assert "Benchmarked after training" not in report_path.read_text()  # It is the same target.
    (record_path,) = (path / "measurements").iterdir()
    record_path.write_text(record_path.read_text().replace('"threads": 1', '"threads": 4'))
    run_cli_in_process("report", path)
    assert "Benchmarked after training" in report_path.read_text()

    model_file = f"models/{bundle.name}/model.onnx"
    (path / model_file).unlink()
    status, _, _ = run_cli_in_process("report", path)
    assert status == 0
    assert f"<code>{model_file}</code> is missing" in report_path.read_text()
