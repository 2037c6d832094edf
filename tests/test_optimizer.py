"""The training step and the optimisers, against `torch.optim`."""

import pytest
import torch
from torch import nn

from tests.helpers import random_model
from textgen.data.batches import Batch
from textgen.fast.adam import fastest_adam
from textgen.settings import Course, Learning
from textgen.training.learner import Learner
from textgen.training.optimizer import Soap, adam_update
from textgen.training.step import carry_over


def settings(kind, **more):
    usual = {"rate": 0.01, "schedule": "constant", "slow_start": 0, "beta2": 0.999, "weight_decay": 0.1}
    return Learning(kind, **usual | {"dropout": 0, "weight_drop": 0, "negatives": 0} | more)


def network(**shape):
    return random_model("gru", scale=1, **shape).network.requires_grad_()


def noise(weight, number):
    return torch.randn(weight.shape, generator=torch.Generator().manual_seed(number))


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("kind", ["sgd", "adam"])
def test_training_equals_a_textbook_loop(kind, plain):
    ids = torch.randint(3, 10, (49, 5), generator=torch.Generator().manual_seed(0))
    batches = [Batch(ids[t : t + 4], ids[t + 1 : t + 5], torch.zeros(5, dtype=bool)) for t in range(0, 48, 4)]
    course, rate = Course(window=4, precision="fp32", plain=plain), {"sgd": 1, "adam": 0.01}[kind]
    learner = Learner(network(), settings(kind, clip=0.43, rate=rate), course, torch.ones(10))
    learner.learn(batches, [0] * 12)

    textbook, state, norms = network(), None, []
    groups = [{"params": [w], "weight_decay": 0.1 * (w.dim() > 1)} for w in textbook.parameters()]
    optimizer = torch.optim.AdamW(groups, rate) if kind == "adam" else torch.optim.SGD(groups, rate)
    for batch in batches:
        logits, state = textbook(batch.inputs, state and [h.detach() for h in state])
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits.flatten(0, 1), batch.targets.flatten()).backward()
        norms.append(nn.utils.clip_grad_norm_(textbook.parameters(), 0.43).item())
        optimizer.step()
    torch.testing.assert_close(learner.network.state_dict(), textbook.state_dict(), atol=1e-4, rtol=0)
    assert [norm for _, norm, _ in learner.standing.unplotted] == pytest.approx(norms, rel=1e-3)
    assert min(norms) < 0.43 < max(norms)


def test_only_fresh_rows_lose_their_state():
    carried, zero = [(torch.ones(2, 3), torch.ones(2, 4, 5))], [(torch.zeros(2, 3), torch.zeros(2, 4, 5))]
    [(h, more)] = carry_over(carried, zero, torch.tensor([True, False]))
    assert h.sum(1).tolist() == [0, 3] and more.sum((1, 2)).tolist() == [0, 20]


@pytest.mark.fast
@pytest.mark.parametrize(("kind", "sparse"), [("adam", False), ("sgd", False), ("soap", True)])
def test_only_soap_updates_rows_sparsely(kind, sparse):
    learner = Learner(network(tie=True), settings(kind, negatives=2), Course(window=4), torch.ones(10))
    ids = torch.tensor([[4], [5], [6]])
    learner.learn([Batch(ids[:-1], ids[1:], torch.ones(1, dtype=bool))], [0])
    assert learner.fast.sampled and learner.network.embedding.weight.grad.is_sparse == sparse


def run_soap(name, gradient_of, steps):
    optimizer = Soap(network(), settings("soap"), fastest_adam(adam_update, torch.device("cpu")))
    before = optimizer.weights[name].detach().clone()
    for number in range(1, steps + 1):
        optimizer.weights[name].grad = gradient_of(before, number)
        optimizer.step(0.01)
    return before, optimizer.weights[name].detach()


def test_sparse_rows_get_adam_without_momentum_and_all_rows_decay_alike():
    def sparse(weight, number):
        values = noise(weight, number)[:2]
        return torch.sparse_coo_tensor([[4, 6]], values, weight.shape, check_invariants=True).coalesce()

    expected, after = run_soap("embedding.weight", sparse, 12)
    rows = expected[[4, 6]].clone().requires_grad_()
    reference = torch.optim.AdamW([rows], 0.02, (0.0, 0.999), weight_decay=0)
    for number in range(1, 13):
        rows.data *= (1 - 0.02 * 0.1) ** 8 if number == 8 else 1
        rows.grad = noise(expected, number)[:2]
        reference.step()
    expected *= (1 - 0.02 * 0.1) ** 8
    expected[[4, 6]] = rows.detach()
    torch.testing.assert_close(after, expected)


def test_soap_is_adam_along_the_gradients_principal_axes_as_they_turn():
    """The reference keeps the mean in the weights' own space, where turning the axes leaves it alone."""
    weight, after = run_soap("recurrent.weight_hh_l0", noise, 12)
    weight, axes = weight.double(), torch.eye(10, dtype=torch.double)
    covariance, mean, square = 0, 0, torch.zeros_like(weight)
    for number in range(1, 13):
        gradient = noise(weight, number).double()
        if number < 10 or number == 12:
            covariance = 0.9 * covariance + 0.1 * gradient.T @ gradient
        if number in (1, 4, 10):
            earlier, axes = axes, torch.linalg.eigh(covariance).eigenvectors
            square = square @ (earlier.T @ axes) ** 2  # the variance of a sum of independent parts
        mean, square = 0.8 * mean + 0.2 * gradient, 0.999 * square + 0.001 * (gradient @ axes) ** 2
        step = (mean @ axes) / (1 - 0.8**number) / (square / (1 - 0.999**number)).sqrt()
        weight = weight * (1 - 0.01 * 0.1) - 0.01 * step @ axes.T
    torch.testing.assert_close(after, weight.float(), atol=2e-4, rtol=0)


def test_the_default_schedule_warms_up_holds_and_falls_to_zero():
    learner = Learner(network(), settings("sgd", schedule="decay", rate=2), Course(window=4), torch.ones(10))
    rates = [learner.rate(step, step / 100) for step in (1, 5, 10, 30, 65, 100)]
    assert rates == pytest.approx([0.2, 1, 2, 2, 1, 0])


def test_averaging_holds_half_the_rate_and_checks_and_keeps_the_mean_of_the_late_weights():
    ids = torch.randint(3, 10, (5, 6), generator=torch.Generator().manual_seed(0))
    batch, course = Batch(ids[:-1], ids[1:], torch.ones(6, dtype=bool)), Course(window=4, precision="fp32")
    learner = Learner(network(), settings("sgd", schedule="average", rate=2), course, torch.ones(10))
    reference = torch.optim.swa_utils.AveragedModel(network())
    for step in range(1, 41):
        learner.learn([batch], [step / 40])
        if step in (28, 32, 36, 40):
            reference.update_parameters(learner.network)
    rates = [rate for *_, rate in learner.standing.unplotted]
    assert rates[9:12] == pytest.approx([2] * 3) and rates[25:] == pytest.approx([1] * 15)

    own = learner.network.output.bias.clone()
    learner.review(loss := learner.loss_on(batch))
    expected = nn.functional.cross_entropy(reference(batch.inputs)[0].flatten(0, 1), batch.targets.flatten())
    assert loss == pytest.approx(expected.item(), abs=1e-5)
    torch.testing.assert_close(learner.best, reference.module.state_dict())
    assert torch.equal(learner.network.output.bias, own) and not own.allclose(learner.best["output.bias"])

    learner.learn([batch] * 4, [0.3] * 4)  # as after resuming with a longer budget
    torch.testing.assert_close(learner.latest(), learner.network.state_dict())


@pytest.mark.fast
def test_the_fused_update_passes_its_trial():
    assert fastest_adam(adam_update, torch.device("cpu")) is not adam_update
