from support.programs import DEVICE, execute


def test_operator_from_outside_the_library():
    assert execute("soft_shrink", DEVICE).stdout.split() == ["7.5", "10", "10", "10.5", "14.5"]
