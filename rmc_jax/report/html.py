"""Self-contained HTML pages, which work offline."""

import html
from collections.abc import Iterable, Mapping, Sequence

import plotly.graph_objects as go
import plotly.offline

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 70rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }}
h1 {{ line-height: 1.2 }}
h2 {{ margin-top: 2.5rem }}
.headline {{ font-size: 1.4rem; font-weight: 600; margin: .5rem 0 }}
dl {{ display: flex; flex-wrap: wrap; gap: .5rem 2rem }}
dt, figcaption {{ font-size: 13px; color: #555 }}
dd, figure {{ margin: 0 }}
table {{ display: block; overflow-x: auto; overflow-wrap: normal;
  border-collapse: collapse }}
th, td {{ text-align: left; vertical-align: top; padding: .2rem 1.2rem .2rem 0;
  max-width: 30rem; border-bottom: 1px solid #eee }}
td + td {{ min-width: 5.5rem }}
th {{ font-weight: 500; color: #555 }}
img {{ max-width: 100% }}
pre {{ background: #f5f5f5; padding: 1rem; overflow-x: auto }}
.grid {{ display: grid; gap: 1.5rem 1rem;
  grid-template-columns: repeat(auto-fill, minmax(min(22rem, 100%), 1fr)) }}
.grid > * {{ min-width: 0 }}
</style>
<script>{plotly}</script>
<h1>{title}</h1>
{body}
</html>
"""


def render_page(title: str, sections: Iterable[str]) -> str:
  """Returns a page. `title` is plain text, and `sections` are HTML."""
  return _PAGE.format(
    title=html.escape(title),
    plotly=plotly.offline.get_plotlyjs(),
    body="\n".join(sections),
  )


def render_paragraph(text: str, css_class: str = "") -> str:
  attribute = f' class="{css_class}"' if css_class else ""
  return f"<p{attribute}>{html.escape(text)}</p>"


def render_grid(cells: Iterable[str]) -> str:
  """Lays out HTML elements in as many columns as fit the window."""
  return f'<div class="grid">{"".join(cells)}</div>'


def render_plot(figure: go.Figure, caption: str = "") -> str:
  """Returns the HTML of a Plotly figure, with a plain-text `caption` below it."""
  figure.update_layout(
    template="plotly_white", margin={"l": 50, "r": 10, "t": 50, "b": 40}
  )
  plot = figure.to_html(
    full_html=False, include_plotlyjs=False, config={"displayModeBar": False}
  )
  return f"<figure>{plot}<figcaption>{html.escape(caption)}</figcaption></figure>"


def render_table(
  rows: Sequence[Sequence[str]], links: Mapping[str, str] | None = None
) -> str:
  """Returns an HTML table of plain-text cells. The first row is the header.

  `links` has a URL for the text of each cell that is a link.
  """

  def render_cell(text: str) -> str:
    if links and text in links:
      return f'<a href="{html.escape(links[text])}">{html.escape(text)}</a>'
    return html.escape(text)

  lines = (
    "".join(f"<{'td' if index else 'th'}>{render_cell(cell)}" for cell in row)
    for index, row in enumerate(rows)
  )
  return f"<table><tr>{'<tr>'.join(lines)}</table>"
