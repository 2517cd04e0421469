"""Conversion of the weights of nmt's `luong-global` and `bahdanau` presets to the modules of the baselines.

Neither baseline implements nmt's initial decoder state, or Bahdanau's step order and readout. Those are added as torch
modules, so that output lengths match nmt's. The cells, attention scores and search are the baselines'.
"""

import torch
from torch import Tensor, nn

from baselines.translation.job import RNN_WEIGHTS, Job

PAD, UNK, BOS, EOS = range(4)


def build_linear(weight: Tensor, bias: Tensor | None = None) -> nn.Linear:
    layer = nn.Linear(weight.size(1), weight.size(0), bias=bias is not None)
    layer.load_state_dict({"weight": weight} | ({} if bias is None else {"bias": bias}))
    return layer


class Weights:
    def __init__(self, job: Job) -> None:
        self._state_dict = torch.load(f"{job.model_directory}/{RNN_WEIGHTS}")
        self.is_bahdanau = "decoder.readout.weight" in self._state_dict
        self.cell = "gru" if self.is_bahdanau else "lstm"
        self.layers = sum(name.startswith("decoder.") and name.endswith("recur.weight") for name in self._state_dict)
        self.hidden_size = self["decoder.layers.0.cell.recur.weight"].size(1)
        self.vocab_size, self.dim = self["embeddings.0"].shape
        self.embeddings = self["embeddings.0"] * self.dim**0.5
        self.token_names = [str(token_id) for token_id in range(EOS + 1, self.vocab_size)]

    def __getitem__(self, name: str) -> Tensor:
        return self._state_dict[name]

    def build_linear(self, name: str) -> nn.Linear:
        return build_linear(self[f"{name}.weight"], self._state_dict.get(f"{name}.bias"))

    def build_output_layer(self) -> nn.Linear:
        return build_linear(self["embeddings.0"], self["output_bias"])

    def convert_encoder_state(self) -> dict[str, Tensor]:
        """Return the state dict of a bidirectional `nn.LSTM` or `nn.GRU`."""
        return {
            f"{name}_l{layer}{suffix}": tensor
            for layer in range(self.layers)
            for direction, suffix in enumerate(["", "_reverse"])
            for name, tensor in self._convert_cell(f"encoder.layers.{layer}.{direction}").items()
        }

    def convert_decoder_state(self, key_template: str) -> dict[str, Tensor]:
        """Return the decoder cells' state dict, with keys formatted by `key_template` from {name} and {layer}.

        The first layer's input is the concatenation of the embedding and the input-feeding vector.
        """
        cells = [self._convert_cell(f"decoder.layers.{layer}") for layer in range(self.layers)]
        cells[0]["weight_ih"] = torch.cat(
            [cells[0]["weight_ih"], self._reorder_gates(self["decoder.feed.weight"])], dim=1
        )
        return {
            key_template.format(name=name, layer=layer): cell[name] for layer, cell in enumerate(cells) for name in cell
        }

    def _convert_cell(self, prefix: str) -> dict[str, Tensor]:
        nmt_names = {"weight_ih": "project.weight", "weight_hh": "recur.weight", "bias_ih": "project.bias"}
        cell = {name: self._reorder_gates(self[f"{prefix}.cell.{nmt_name}"]) for name, nmt_name in nmt_names.items()}
        return cell | {"bias_hh": torch.zeros_like(cell["bias_ih"])}

    def _reorder_gates(self, stacked: Tensor) -> Tensor:
        """Reorder the gates of `stacked` for torch, whose LSTM has the last two swapped relative to nmt's."""
        return stacked if self.cell == "gru" else stacked.unflatten(0, (4, -1))[[0, 1, 3, 2]].flatten(0, 1)


class Bridge(nn.Module):
    """Maps the final encoder state to the decoder's initial h (and an LSTM's c), each (layers, batch, hidden_size)."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.linear, self.shape = weights.build_linear("decoder.bridge"), (weights.layers, -1, weights.hidden_size)

    def forward(self, final_state: Tensor) -> Tensor | tuple[Tensor, ...]:
        states = self.linear(final_state).tanh().unflatten(1, self.shape).permute(2, 1, 0, 3).contiguous()
        return tuple(states) if len(states) > 1 else states[0]


class Readout(nn.Module):
    """The maxout layer of Bahdanau et al., over the decoder state, the context vector and the embedding."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.linear = weights.build_linear("decoder.readout")

    def forward(self, *inputs: Tensor) -> Tensor:
        return torch.maximum(*self.linear(torch.cat(inputs, dim=-1)).chunk(2, dim=-1))


def set_precision(model: nn.Module, output_layer: nn.Module, precision: str) -> None:
    """Convert `model` to `precision` in place, like Eole's `compute_dtype`. JoeyNMT has no such option on a CPU."""
    model.eval()
    if precision == "int8":
        torch.ao.quantization.quantize_dynamic(model, dtype=torch.qint8, inplace=True)
    if precision == "bf16":
        model.bfloat16()
        # Beam scores accumulate in fp32.
        output_layer.register_forward_hook(lambda _module, _inputs, logits: logits.float())


def pad_sources(sources: list[list[int]]) -> tuple[Tensor, Tensor]:
    """Return the padded (batch, source) token ids of `sources` with EOS, and their lengths."""
    rows = [torch.tensor([*ids, EOS]) for ids in sources]
    return nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PAD), torch.tensor(list(map(len, rows)))


def truncate_at_eos(ids: list[int]) -> list[int]:
    return ids[: ids.index(EOS)] if EOS in ids else ids
