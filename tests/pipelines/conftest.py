import pytest


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    """Return a function that saves a tiny random encoder with its tokenizer, and gives the folder."""
    pytest.importorskip("torch")
    pytest.importorskip("accelerate")
    pytest.importorskip("transformers")
    from tests.pipelines.encoders import save_encoder

    root = tmp_path_factory.mktemp("encoders")

    def folder(kind):
        if not (root / kind).exists():
            save_encoder(kind, root / kind)
        return root / kind

    return folder
