"""The few kinds of panel and variable that the dashboards are made of."""

from collections.abc import Iterable, Mapping
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = style.DataSourceRef(type_val="prometheus", uid="${datasource}")

Panel = timeseries.Panel | stat.Panel | table.Panel


def board(
    name: str,
    title: str,
    description: str,
    variables: Iterable[Any],
    rows: Mapping[str, Iterable[Panel]],
) -> dashboard.Dashboard:
    """`rows` maps each heading to its panels, which fill lines of 24 columns."""
    siblings = dashboard.DashboardLink("Blendcast").type(model.DashboardLinkType.DASHBOARDS)
    built = (
        dashboard.Dashboard(f"Blendcast: {title}")
        .uid(f"blendcast-{name}")
        .description(description)
        .tags(["blendcast"])
        .time("now-15m", "now")
        .refresh("10s")
        .timezone("browser")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(siblings.tags(["blendcast"]).keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(choice("job", "blendcast_ready"))
    )
    for variable in variables:
        built.with_variable(variable)
    number = 0
    for heading, panels in rows.items():
        built.with_row(dashboard.Row(heading).id(number := number + 1))
        for panel in panels:
            built.with_panel(panel.id(number := number + 1))
    return built


def choice(label: str, series: str, *, several: bool = False) -> dashboard.QueryVariable:
    """A variable that offers the values of a label."""
    query = f"label_values({series}, {label})"
    variable = (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(SOURCE)
        .query(query)
        .definition(query)
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )
    if several:
        everything = model.VariableOption(text="All", value="$__all")
        variable.multi(True).include_all(True).all_value(".+").current(everything)
    return variable


def window() -> dashboard.CustomVariable:
    return (
        dashboard.CustomVariable("window")
        .label("Window")
        .description("How far back a recent value looks. It must span several outcomes.")
        .values("2m,15m,1h,1d,7d")
        .current(model.VariableOption(text="2m", value="2m"))
    )


def lines(
    title: str,
    description: str,
    unit: str,
    queries: Mapping[str, str],
    *,
    width: int = 12,
    stacked: bool = False,
) -> timeseries.Panel:
    """`queries` maps each legend to its query."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(style.LegendDisplayMode.LIST)
    panel = (
        timeseries.Panel()
        .legend(legend.placement(style.LegendPlacement.BOTTOM))
        .tooltip(
            common.VizTooltipOptions().mode(style.TooltipDisplayMode.MULTI).sort(style.SortOrder.DESCENDING)
        )
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.PALETTE_CLASSIC))
        .axis_soft_min(0)
    )
    if stacked:
        panel.stacking(common.StackingConfig().mode(style.StackingMode.NORMAL)).fill_opacity(50)
    targets = [_query(query).legend_format(name).range() for name, query in queries.items()]
    return _finish(panel, title, description, unit, targets).span(width).height(8)


def number(
    title: str, description: str, unit: str, query: str, *, red_below: float | None = None
) -> stat.Panel:
    colours = [model.Threshold(color="text")]
    if red_below is not None:
        colours = [model.Threshold(color="red"), model.Threshold(value=red_below, color="green")]
    panel = (
        stat.Panel()
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(style.BigValueGraphMode.NONE)
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(colours))
    )
    return _finish(panel, title, description, unit, [_query(query).instant()]).span(6).height(4)


def ranking(
    title: str, description: str, unit: str, heading: str, query: str, *, link: str = ""
) -> table.Panel:
    """A column for each label, with the highest value first. `link` is where a stream's name leads."""
    columns = {"excludeByName": {"Time": True}, "renameByName": {"Value": heading}}
    panel = (
        table.Panel()
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=columns))
        .sort_by([common.TableSortByFieldState().display_name(heading).desc(True)])
        # Or Grafana would apply the unit to labels that look like numbers.
        .override_by_field_type("string", [model.DynamicConfigValue(id_val="unit", value="string")])
    )
    if link:
        links = [{"title": "Show this stream", "url": link}]
        panel.override_by_name("stream", [model.DynamicConfigValue(id_val="links", value=links)])
    target = _query(query).instant().format(PromQueryFormat.TABLE)
    return _finish(panel, title, description, unit, [target]).span(12).height(8)


def _query(expression: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(SOURCE).expr(expression)


def _finish(panel: Any, title: str, description: str, unit: str, targets: list[prometheus.Dataquery]) -> Any:
    lettered = [target.ref_id(chr(ord("A") + index)) for index, target in enumerate(targets)]
    return panel.title(title).description(description).unit(unit).datasource(SOURCE).targets(lettered)
