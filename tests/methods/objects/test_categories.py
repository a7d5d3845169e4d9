import pytest

from helios import HeliosError
from helios.methods.objects.categories import check_class_map, list_missing_classes, match_class, parse_state
from helios.methods.objects.crops import AMBER, GREEN, OFF, PERSON, RED, SIGN, SIGNAL, VEHICLE

SPELLINGS = {
    VEHICLE: [
        "car",
        "Van",
        "vehicle.bus.rigid",
        "TYPE_VEHICLE",
        "other vehicle",
        "pickup-truck",
        "object--vehicle--car",
    ],
    PERSON: ["Pedestrian", "rider", "Cyclist", "human.pedestrian.adult", "Person_sitting"],
    SIGNAL: ["traffic light", "trafficLight-Red", "traffic_light_green", "TrafficSignal"],
    SIGN: ["traffic sign", "stop sign", "TYPE_SIGN", "pedestrian crossing sign", "bus stop sign"],
    None: [
        "bike",
        "vehicle.bicycle",
        "cargroup",
        "carrot",
        "traffic cone",
        "ego vehicle",
        "license plate",
        "3",
        "signature",
    ],
}


@pytest.mark.parametrize(("expected", "names"), SPELLINGS.items())
def test_common_spellings_map_to_their_class(expected, names):
    assert {name: match_class(name) for name in names} == dict.fromkeys(names, expected)


def test_state_is_read_from_a_name_or_a_code_unless_it_is_ambiguous():
    texts = ["trafficLight-Red", "Yellow", "G", "none", "off", "traffic light", "red_yellow", "covered"]
    assert list(map(parse_state, texts)) == [RED, AMBER, GREEN, OFF, OFF, None, None, None]


def test_class_that_is_mapped_to_none_is_not_left_to_the_detector():
    assert list_missing_classes(["auto", "person"], {"auto": "vehicle", "person": "none"}) == ["signal", "sign"]


def test_class_map_rejects_an_unknown_target():
    with pytest.raises(HeliosError, match="cannot map auto to 'vehical'"):
        check_class_map({"auto": "vehical"})
