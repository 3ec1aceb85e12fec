import workbench as wb
from tests.workbench.widget.driving import with_cache
from workbench._widget.state.port_list import PAGE, More, Port, PortList, Series


def inputs_named(names):
    b = wb.Builder()
    return b.build(b.Sum(*(b.input(name, [2]) for name in names))).inputs


def shown(ports, values):
    return [line.value for line in ports.lines(values) if isinstance(line, Port)]


def test_a_few_inputs_are_not_grouped():
    inputs = inputs_named(f"x{i}" for i in range(8))
    assert list(PortList().lines(inputs)) == [Port(value) for value in inputs]


def test_a_series_is_one_line_that_opens_and_closes():
    ports, inputs = PortList(), with_cache(30).inputs
    ids, keys, values = closed = list(ports.lines(inputs))
    assert (ids, keys.values, keys.is_open) == (Port(inputs[0]), list(inputs[1::2]), False)
    ports.toggle(keys.key)
    members = [Port(value, is_member=True) for value in inputs[1::2]]
    assert list(ports.lines(inputs)) == [ids, keys._replace(is_open=True), *members, values]
    ports.toggle(keys.key)
    assert list(ports.lines(inputs)) == closed


def test_long_lists_come_out_by_the_page_until_all_is_there():
    names = [f"x{i}" for i in range(2 * PAGE + 1)] + ["y" * n for n in range(1, PAGE + 5)]
    ports, inputs = PortList(), inputs_named(names)
    series, *_, more = ports.lines(inputs)
    assert (type(series), more.hidden, len(shown(ports, inputs))) == (Series, 5, PAGE - 1)
    ports.toggle(series.key)
    while waiting := [line for line in ports.lines(inputs) if isinstance(line, More)]:
        ports.show_more(waiting[0].key)
    assert shown(ports, inputs) == list(inputs)
