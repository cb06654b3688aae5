#pragma once

namespace rlxc::cli {

constexpr const char* kPageStyle = R"css(
:root { color-scheme: light dark; --paper: #fff; --ink: #1c2127; --faint: #5b6673; --rule: #dce0e5; --well: #f3f5f7 }
@media (prefers-color-scheme: dark) {
  :root { --paper: #14181d; --ink: #e6e9ed; --faint: #9aa5b1; --rule: #343c46; --well: #1e242b }
}
.c0 { --c: #8f99a5 } .c1 { --c: #2f6fd0 } .c2 { --c: #d1621a } .c3 { --c: #1d8f5f } .c4 { --c: #c73a52 }
.c5 { --c: #8257c9 } .c6 { --c: #12889c } .c7 { --c: #a37d08 } .c8 { --c: #bd4a9e }
* { box-sizing: border-box }
body { max-width: 68rem; margin: 0 auto; padding: 1.5rem 1rem 3rem; font: 15px/1.45 system-ui, sans-serif;
  color: var(--ink); background: var(--paper); overflow-wrap: anywhere; font-variant-numeric: tabular-nums }
h1 { font-size: 1.5rem; margin: 0 } h2 { font-size: 1.15rem; margin: 2.2rem 0 .6rem }
h3 { font-size: .9rem; margin: .8rem 0 .3rem }
p { margin: .4rem 0; color: var(--faint); max-width: 52rem } p b, a { color: var(--ink) }
nav { display: flex; flex-wrap: wrap; gap: 0 1.2rem }
code, pre, .name, .nodes { font-family: ui-monospace, monospace; font-size: 13px }
dl { display: grid; grid-template-columns: repeat(auto-fit, minmax(8.5rem, 1fr)); gap: .5rem; margin: 1rem 0 }
dl div { background: var(--well); border-radius: 6px; padding: .5rem .8rem }
dt { color: var(--faint); font-size: 13px } dd { margin: 0; font-size: 1.25rem; font-weight: 600 }

.row { display: grid; grid-template-columns: 1.8rem 13rem 1fr 4rem 5.5rem 3.5rem 5rem 4.5rem; gap: .15rem .5rem;
  align-items: center; padding: .3rem 0; border-bottom: 1px solid var(--rule) }
.row > :nth-child(n+4) { text-align: right; white-space: nowrap }
.heads { color: var(--faint); font-size: 13px; position: sticky; top: 0; background: var(--paper) }
summary { cursor: pointer } summary:hover, details:target summary { background: var(--well) }
details { scroll-margin-top: 4rem }
summary .name::before { content: "\25b8  "; color: var(--faint) } [open] .name::before { content: "\25be  " }
.rank { background: var(--c); color: #fff; border-radius: 1rem; text-align: center; font-size: 12px }
.bar { height: .7rem; min-width: 1px; background: var(--c); border-radius: 2px }
.nodes, pre { margin: 0 0 .8rem; padding: .6rem .8rem; overflow: auto; background: var(--well); border-radius: 6px }
.nodes { max-height: 12rem; list-style: none } pre { max-height: 28rem }
@media (max-width: 46rem) {
  .row { grid-template-columns: 1.8rem repeat(5, 1fr); font-size: 13px }
  .row > :nth-child(2) { grid-column: span 3 } .row > :nth-child(3) { grid-column: span 2 }
  .row > :nth-child(4) { grid-column: 2 }
}

figure { margin: 0 } figure code { white-space: nowrap }
svg { display: block; width: 100% } svg text { fill: var(--faint); font-size: 12px }
.plot { padding: 30px 20px 46px 44px } .plot svg { height: 340px; overflow: visible }
.grid { stroke: var(--rule) } .tick { stroke: var(--faint) }
.roof { stroke: var(--ink); stroke-width: 1.5 } .reached { stroke-dasharray: 6 4 }
circle { fill: var(--c); stroke: var(--paper); opacity: .9 } rect { fill: var(--c) }
.plot a text { fill: #fff; font-size: 11px; font-weight: 600; text-anchor: middle }
svg a:hover :is(circle, rect) { stroke: var(--ink) }
.scroll { overflow-x: auto } .arena div { display: flex; margin-bottom: 4px } .arena svg { flex: 1; min-width: 0 }
.arena span { flex: 0 0 4.2rem; position: sticky; left: 0; padding-right: .4rem; text-align: right; font-size: 12px;
  color: var(--faint); background: var(--paper) }
.slot { background: var(--well) }
)css";

}  // namespace rlxc::cli
