import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

from trainers.fscil.attention import SetAttention

WIDTH = 8


def by_definition(block, sets):
    affinity = block.query(sets) @ block.key(sets).mT / WIDTH**0.5
    mixed = F.dropout(affinity.softmax(dim=-1), 0.1, block.training) @ block.value(sets)
    return block.norm(sets + F.dropout(block.output(mixed), 0.5, block.training))


def with_gradients(output, block, *inputs):
    loss = (output * torch.arange(output.numel()).view(output.shape).sin()).sum()
    return output, *torch.autograd.grad(loss, [*block.parameters(), *inputs])


def test_adapting_equals_attention_over_the_rows_and_each_query():
    block = SetAttention(WIDTH).double().eval()
    rows, queries = (torch.randn(n, WIDTH).double().mul(3).requires_grad_() for n in (5, 3))
    sets = torch.cat([rows.expand(3, -1, -1), queries[:, None]], dim=1)
    torch.testing.assert_close(
        with_gradients(torch.cat(block.adapt(rows, queries), dim=1), block, rows, queries),
        with_gradients(by_definition(block, sets), block, rows, queries),
    )


def test_a_further_query_costs_no_product_of_all_rows_with_each_other():
    def flops(queries):
        with FlopCounterMode(display=False) as counter:
            SetAttention(WIDTH).adapt(torch.ones(200, WIDTH), torch.ones(queries, WIDTH))
        return counter.get_total_flops()

    assert flops(2) - flops(1) < 200**2


def test_sets_of_one_get_the_definitions_dropout_and_gradients():
    block, members = SetAttention(WIDTH).double(), torch.randn(40, WIDTH).double()
    torch.manual_seed(1)
    ours = with_gradients(block(members), block)
    torch.manual_seed(1)
    expected = with_gradients(by_definition(block, members[:, None])[:, 0], block)
    torch.testing.assert_close(ours, expected)
