import torch

from optuna_probenas.tasks.classification.label_issues import suggest_labels


def test_suggest_labels_finds_only_wrong_labels():
    labels = torch.arange(600) % 4
    noise = torch.randn(600, 16, generator=torch.Generator().manual_seed(0)) / 2
    embeddings = noise + 4 * torch.eye(16)[labels]
    assert not suggest_labels(embeddings, labels)

    labels[[5, 22]] = torch.tensor([3, 0])
    assert sorted(suggest_labels(embeddings, labels)) == [(5, 1), (22, 2)]
