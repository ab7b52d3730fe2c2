"""Dropout between layers."""

import itertools
import math

import torch

from conformance.harness.cases.check import tolerance
from conformance.harness.core.compare import FLOOR
from conformance.kit import (
    KINDS,
    Need,
    Oracle,
    as_programs,
    cases,
    check_backward,
    check_call,
    check_result,
    check_values,
    draw_cotangents,
    each_kind,
    leaves,
    play,
    require,
    with_grad,
)

# Four features leave 16 masks a row to try. The rate is not a half, so that keeping and dropping can be told apart.
SMALL = {"layers": 2, "hidden_size": 4, "batch": 256, "length": 2, "dropout": 0.3}
SMALL_PROJECTED = {**SMALL, "hidden_size": 6, "projection": 4}
ROUNDING = 2  # in eps: how far apart two outputs must be for an honest kernel's to lie closer to its own
SIGMAS = 6  # an honest generator strays this far about once in 500 million tries


def small(**options):
    for case in each_kind(**options):
        yield case.but(config=case.config.but(**(SMALL_PROJECTED if case.config.kind == "lstmp" else SMALL)))


def revealing_model(case):
    """A model in training mode whose output tells the mask. A relu that was off would hide it."""
    model = case.model().train()
    rnn, kind = model.rnn, case.config.kind
    with torch.no_grad():
        if kind == "relu":
            rnn.bias_ih_l0 += 8
            for weight in (rnn.weight_hh_l0, rnn.weight_ih_l1, rnn.weight_hh_l1):
                weight.abs_()
            rnn.bias_ih_l1 += 40
        if kind in ("lstm", "lstmp"):  # its outputs are otherwise too small to show in a coarse precision
            rnn.bias_ih_l0 += 1
        if kind in ("relu", "lstm", "lstmp"):  # each feature gets an output of its own to show in
            for name, weight in rnn.named_parameters():
                if name == "weight_ih_l1" or "_hr_" in name:
                    for gate in weight.split(rnn.hidden_size):
                        gate.diagonal().add_(1)
    return model


class MaskFinder(Oracle):
    """An oracle that takes, for each row and step, the mask that explains a call's output best."""

    def __init__(self, case, model):
        super().__init__(model)
        config = case.config
        self.mask = torch.ones(config.length, config.batch, config.output_size, dtype=torch.float64)
        self.module.rnn.keep_mask = self.mask

    def account_for(self, results, inputs):
        check_result(results, self(*inputs), values=False)
        output, rows = leaves(results)[0].detach().cpu(), torch.arange(self.mask.shape[1])
        candidates = torch.tensor(list(itertools.product((0.0, 1.0), repeat=self.mask.shape[2])), dtype=torch.float64)
        self.sure = torch.ones(len(rows), dtype=torch.bool)
        for step in range(len(self.mask)):
            outputs = []
            for candidate in candidates:
                self.mask[step] = candidate
                outputs.append(leaves(self(*inputs).values)[0][step])
            outputs = torch.stack(outputs)
            best = (outputs - output[step]).norm(dim=-1).argmin(0)
            self.mask[step] = candidates[best]
            # Where a second mask gives nearly the same output, rounding may have made it the best.
            rounding = ROUNDING * tolerance(self.dtype).eps * outputs[best, rows].norm(dim=-1).clamp(min=FLOOR)
            self.sure &= ((outputs - outputs[best, rows]).norm(dim=-1) <= rounding).sum(0) == 1
        if not self.sure.all():
            self.settle(rows[~self.sure], candidates, results, inputs)
        return self(*inputs)

    def settle(self, rows, candidates, results, inputs):
        """For these rows, the masks of all steps are tried together, and the final states have a say too."""
        trials = candidates[torch.cartesian_prod(*[torch.arange(len(candidates))] * len(self.mask))].transpose(0, 1)
        count = trials.shape[1]
        self.module.rnn.keep_mask = trials.repeat(1, len(rows), 1)
        tried = self(*(tensor.cpu()[:, rows.repeat_interleave(count)] for tensor in inputs)).values
        self.module.rnn.keep_mask = self.mask
        distances = sum(
            (wanted.unflatten(1, (-1, count)) - got.detach().cpu()[:, rows, None]).square().sum((0, 3))
            for got, wanted in zip(leaves(results), leaves(tried), strict=True)
        )
        self.mask[:, rows] = trials[:, distances.argmin(1)]

    def decided(self, cotangents):
        return [weight * self.sure[:, None].to(weight) for weight in cotangents]


def call_and_recover_mask(built, oracle, inputs):
    results = built(*inputs)
    truth = oracle.account_for(results, inputs)
    check_result(results, truth, "no dropout mask between the layers explains the result")
    return results, oracle.mask.clone()


def require_rate(events, probability, what):
    rate, spread = events.double().mean().item(), math.sqrt(probability * (1 - probability) / events.numel())
    require(abs(rate - probability) <= SIGMAS * spread, f"{what} {rate:.0%} of the time, expected {probability:.0%}")


@cases(
    as_programs(
        each_kind(
            main=KINDS, variants=["gru", "lstm"], native=["tanh"], smoke=["gru"], layers=2, dropout=1.0, length=2
        ),
        each_kind("bi-l3", main=[], layers=3, bidirectional=True, dropout=1.0, length=2),
        drops="total",
    ),
    needs=Need.TRAINING,
)
def test_all_dropped(case, target, recipe):
    """With p = 1, each layer but the first sees zeros. The input, the output and the states lose nothing."""
    play(case, target, recipe)


@cases(as_programs(each_kind(main=[], smoke=["lstm"], layers=2, dropout=0.5, length=2), drops="idle"))
def test_eval(case, target, recipe):
    """In eval mode, dropout does nothing."""
    play(case, target, recipe)


@cases(each_kind(main=["relu"], dropout=0.5), needs=Need.TRAINING)
def test_one_layer(case, target):
    """A single layer has no place for dropout, even in training."""
    check_values(target, case.model().train(), case.inputs(), case.inputs())


@cases(small(main=["relu"], variants=["gru"]), needs=Need.TRAINING)
def test_random(case, target):
    """Each element is kept with probability 1 - p and scaled by 1 / (1 - p), independently, and anew in each call."""
    model, inputs = revealing_model(case), case.inputs()
    oracle, keep = MaskFinder(case, model), 1 - case.config.dropout
    built = target.build(model, case.inputs())
    first, second = (call_and_recover_mask(built, oracle, inputs)[1] for _ in range(2))
    both, chance = torch.stack([first, second]), keep**2 + (1 - keep) ** 2
    require_rate(both, keep, "an element is kept")
    for axis, neighbour in enumerate(("the next call", "the next step", "the next sequence", "the next feature")):
        pairs = both.unflatten(axis, (-1, 2))
        agree = pairs.select(axis + 1, 0) == pairs.select(axis + 1, 1)
        require_rate(agree, chance, f"the mask agrees with that of {neighbour}")


@cases(small(main=["tanh", "lstm"]), needs=Need.TRAINING | Need.GRADIENTS)
def test_backward(case, target):
    """The backward pass uses the mask of its own forward pass, even if another forward pass came between."""
    model, inputs = revealing_model(case), with_grad(case.inputs())
    oracle = MaskFinder(case, model)
    built = target.build(model, with_grad(case.inputs()))
    results, mask = call_and_recover_mask(built, oracle, inputs)
    require_rate(mask, 1 - case.config.dropout, "an element is kept")
    built(*with_grad(case.inputs()))
    check_backward(built, oracle, results, inputs, oracle.decided(draw_cotangents(case, results)))


def require_fresh(masks, keep):
    """Of the last one, against every one before it."""
    *earlier, mask = masks
    require_rate(mask, keep, f"in call {len(masks)} an element is kept")
    for number, other in enumerate(earlier, 1):
        what = f"the mask of call {len(masks)} agrees with that of call {number}"
        require_rate(mask == other, keep**2 + (1 - keep) ** 2, what)


# A call with dropout, the backward pass of the last call, an update of the weights, and a call in eval mode.
LATER = {
    "calls": ("cccccccccc", Need.NOTHING),
    "steps": ("cbucbucbcbucb", Need.GRADIENTS),
    "modes": ("cbecbuecbeecb", Need.GRADIENTS | Need.LIVE),
}


@cases(
    *(
        small(variant=name, kinds=["tanh", "gru"], main=[], needs=needs, arguments={"script": script})
        for name, (script, needs) in LATER.items()
    ),
    needs=Need.TRAINING,
)
def test_later(case, target, script):
    """Dropout stays on, with a new mask, in every later call: after backward passes, updates and eval mode."""

    def draw():
        return with_grad(case.inputs()) if "b" in script else case.inputs()

    model, masks = revealing_model(case), []
    oracle = MaskFinder(case, model)
    built = target.build(model, draw())
    for letter in script:
        if letter == "c":
            results, mask = call_and_recover_mask(built, oracle, inputs := draw())
            require_fresh(masks := [*masks, mask], 1 - case.config.dropout)
        elif letter == "b":
            check_backward(built, oracle, results, inputs, oracle.decided(draw_cotangents(case, results)))
        elif letter == "u":
            oracle.module.load_state_dict(built.update())
        else:
            with torch.no_grad():
                check_call(built, Oracle(model.eval()), case.inputs(), "in eval mode")
            model.train()
