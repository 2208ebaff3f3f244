"""Corrections to the JavaScript of optuna-dashboard 0.21 that no API response can make.

They are applied to the served copy of its bundle, never to the installed file. The patterns match
the structure of the code and not its minified names.
"""

import json
import re
from dataclasses import dataclass
from importlib import resources

from optuna_probenas.exceptions import ProbeNASError

# The figure with this ID is shown above all others.
TRAINED_FRONT_FIGURE_ID = "trained-front"


@dataclass(frozen=True, kw_only=True)
class _Patch:
    """A substitution of every match of a regular expression."""

    name: str
    pattern: str
    replacement: str


_PATCHES = (
    # The contour plot indexes the parameters of all trials by the indices of those with values.
    _Patch(
        name="contour parameters",
        pattern=r"(if\((?P<scored>\w+)\.length<2\|\|[^;]+;const \w+=(?P<get_axis>\w+)\()\w+"
        r"(,\w+\),\w+=(?P=get_axis)\()\w+",
        replacement=r"\1\g<scored>\4\g<scored>",
    ),
    _Patch(
        name="Pareto front axis titles",
        pattern=r"(=\((?P<study>\w+),(?P<x>\w+),(?P<y>\w+),\w+,\w+,\w+\)=>\{if\(null===document\."
        r"getElementById\([\w$]+\)\)return;const \w+=\{)(?=margin:\{[^}]+\},template:)",
        replacement=r"\1xaxis:{automargin:!0,title:{text:\g<study>.metric_names?.[\g<x>]}},"
        r"yaxis:{automargin:!0,title:{text:\g<study>.metric_names?.[\g<y>]}},",
    ),
    _Patch(
        name="trained front first",
        pattern=r"(?P<plots>null!==\w+&&\w+\.length>1\?(?P<card>\(0,(?P<react>\w+)\.jsx\)\(\w+,"
        r"\{sx:\{margin:\w+\.spacing\(2\)\},children:\(0,\w+\.jsx\)\(\w+,\{children:)"
        r".{0,600}?(?P<study>\w+)\.plotly_graph_objects)"
        r"(?=\.map\(.{0,150}?\((?P<graph>[\w$]+),\{graphObject:)",
        replacement=r"...(\g<study>?.plotly_graph_objects??[])"
        rf'.filter(figure=>figure.id=="{TRAINED_FRONT_FIGURE_ID}")'
        r".map(figure=>\g<card>(0,\g<react>.jsx)(\g<graph>,{graphObject:figure})})},figure.id)),"
        rf'\g<plots>.filter(figure=>figure.id!="{TRAINED_FRONT_FIGURE_ID}")',
    ),
    _Patch(
        name="color bars on a phone",  # The two of the Pareto plot would leave it no room.
        pattern=r'colorbar:\{title:\{text:"(Best )?Trial"\}',
        replacement=r"showscale:window.innerWidth>720,\g<0>",
    ),
    # It requests only new trials, but a later benchmark or training changes the finished ones.
    _Patch(
        name="refresh of finished trials",
        pattern=r'(\["Running","Waiting"\]\.includes\(\w+\.state\)\);\w+=)-1===\w+\?\w+\.length:\w+',
        replacement=r"\g<1>0",
    ),
    # The lists show a trial's `status`, a label and a color, instead of its state.
    _Patch(
        name="status field",
        pattern=r"constraints:(\w+)\.constraints\}",
        replacement=r"constraints:\1.constraints,status:\1.status}",
    ),
    _Patch(
        name="status in the trial list",
        pattern=r"color:([\w$]+\((\w+)\.state\)),label:\2\.state",
        replacement=r"color:\2.status?.color??\1,label:\2.status?.label??\2.state",
    ),
    _Patch(
        name="one badge per trial with a status",  # Two would overflow the row.
        pattern=r"(\w+\((\w+)\.trial_id\))"
        r'(?=\?\(0,\w+\.jsx\)\(\w+,\{label:"Best Trial",color:"\w+",sx:)',
        replacement=r"\1&&!\2.status",
    ),
    _Patch(
        name="status in the trial table",
        pattern=r'\("state",\{header:"State"',
        replacement=r'(trial=>trial.status?.label??trial.state,{id:"state",header:"State"',
    ),
    _Patch(
        name="status in the list of best trials",
        pattern=r'children:\["Trial ",(\w+)\.number\]',
        replacement=r'children:["Trial ",\1.number,\1.status&&` (${\1.status.label})`]',
    ),
    _Patch(
        name="status of the only best trial",
        pattern=r"`Best Trial \(number=\$\{(\w+)\.number\}\)`",
        replacement=r'\g<0>+(\1.status?`: ${\1.status.label}`:"")',
    ),
)

# On a phone, each plot is below its controls, and no wider than the screen.
_STYLE = """
main { min-width: 0; }
@media (max-width: 45rem) {
  .MuiGrid-item { flex-basis: 100% !important; max-width: 100% !important; }
  .MuiCardContent-root { padding: 4px !important; }
}
"""


def build_frontend_script() -> str:
    """Return the bundle of optuna-dashboard with the corrections.

    Raises:
        ProbeNASError: If the installed version lacks the code that one of them replaces.
    """
    script = (resources.files("optuna_dashboard") / "public/bundle.js").read_text(encoding="utf-8")
    for patch in _PATCHES:
        script, match_count = re.subn(patch.pattern, patch.replacement, script)
        if not match_count:
            raise ProbeNASError(
                f"The installed optuna-dashboard does not accept the patch {patch.name!r}. Install"
                " the supported version: pip install 'optuna-dashboard==0.21.*'"
            )
    style = f'Object.assign(document.createElement("style"), {{textContent: {json.dumps(_STYLE)}}})'
    return f"document.head.append({style});\n{script}"
