from regsweep_data.suggestions import suggest_name


def test_closest_name_is_suggested_or_choices_are_listed():
    assert suggest_name("ALPAH", ["step", "alpha"]) == ' Did you mean "alpha"?'
    assert suggest_name("zzz", ["step", "alpha"]) == ' Choose from "step", "alpha".'
    assert suggest_name("zzz", range(1000)).endswith('"29" and 970 more.')
