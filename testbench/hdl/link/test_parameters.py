# amaranth: UnusedElaboratable=no
import pytest

from verbena.hdl.crc.icrc import IcrcInserter
from verbena.hdl.link.parser import Parser
from verbena.hdl.link.pool import ReceivePool
from verbena.models.spec.headers import Framing


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Parser(96), "width is 96"),
        (lambda: Parser(64, framings=list(Framing)), "one link layer"),
        (lambda: IcrcInserter(64, framings=[]), "framings is empty"),
        (lambda: ReceivePool(64, size=1000, lanes=1), "size is 1000"),
        (lambda: ReceivePool(64, size=1024, lanes=17), "lanes is 17"),
    ],
)
def test_impossible_parameters_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
