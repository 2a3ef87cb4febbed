"""PyTorch's exported programs."""

from harness.models.model import Format, Model, ModelFiles


def _read(files: ModelFiles) -> Model:
    from harness.models.torch.model import TorchModel

    return TorchModel(files)


# Loading one can unpickle.
FORMAT = Format("pytorch", ("*.pt2",), _read, runs_as="torch", reference="torch", extra="torch", is_code=True)
