// Places workloads in columns, callers to the left of what they call. The same edges always give the same picture.

export const box = { width: 164, height: 44 };
const columnGap = 62;
const boxGap = 12;
// An edge that passes a column takes a lane there, so that it never runs behind a box.
const laneHeight = 2;
const laneGap = 6;
// Beyond this many boxes a column spills into the next, so that a wide fan stays on the screen.
const mostRows = 14;
const sweeps = 12;
const margin = 22;

const mean = (numbers) => numbers.reduce((a, b) => a + b, 0) / numbers.length;

// inOrder returns the names so that callers come first, except where calls go in a circle.
function inOrder(names, edges) {
  const callees = Map.groupBy(edges, (e) => e.from);
  const called = new Set(edges.map((e) => e.to));
  const seen = new Set();
  const order = [];
  const visit = (name) => {
    if (seen.has(name)) return;
    seen.add(name);
    for (const edge of callees.get(name) ?? []) visit(edge.to);
    order.push(name);
  };
  [...names.filter((name) => !called.has(name)), ...names].forEach(visit);
  return order.reverse();
}

function assignColumns(order, links) {
  const into = Map.groupBy(links, (l) => l.right);
  const outOf = Map.groupBy(links, (l) => l.left);
  const rows = Math.max(mostRows, Math.ceil(2 * Math.sqrt(order.length)));
  const column = new Map();
  const filled = [];
  const put = (name, n) => {
    column.set(name, n);
    filled[n] = (filled[n] ?? 0) + 1;
  };
  // Workloads that call nothing go last, so that it is they that spill.
  for (const name of [...order.filter((n) => outOf.has(n)), ...order.filter((n) => !outOf.has(n))]) {
    let n = Math.max(0, ...(into.get(name) ?? []).map((l) => column.get(l.left) + 1));
    while (filled[n] >= rows) n++;
    put(name, n);
  }
  // A first caller stands next to what it calls.
  for (const name of order.filter((n) => !into.has(n) && outOf.has(n))) {
    const nearest = Math.min(...outOf.get(name).map((l) => column.get(l.right))) - 1;
    if (nearest > column.get(name) && filled[nearest] < rows) put(name, nearest);
  }
  return column;
}

// settle moves a column's cells as near to where they want to be as their order and heights allow.
function settle(cells, wanted) {
  const runs = [];
  let offset = 0;
  cells.forEach((cell, i) => {
    const before = cells[i - 1];
    if (before) offset += (before.height + cell.height) / 2 + (before.isLane && cell.isLane ? laneGap : boxGap);
    cell.offset = offset;
    let run = { cells: [cell], tops: [wanted.get(cell) - offset] };
    while (runs.length && mean(runs.at(-1).tops) > mean(run.tops)) {
      const above = runs.pop();
      run = { cells: [...above.cells, ...run.cells], tops: [...above.tops, ...run.tops] };
    }
    runs.push(run);
  });
  for (const run of runs) {
    const top = mean(run.tops);
    for (const cell of run.cells) cell.y = top + cell.offset;
  }
}

// arrange sorts each column by where its cells' neighbours are, from either side in turn, which undoes most crossings.
function arrange(columns) {
  for (const cells of columns) settle(cells, new Map(cells.map((cell) => [cell, 0])));
  const tallest = Math.max(...columns.map((cells) => cells.at(-1).offset));
  const pass = (inTurn, neighboursOf) => {
    for (const cells of inTurn) {
      const wanted = new Map(cells.map((cell) => [cell, neighboursOf(cell).length ? mean(neighboursOf(cell).map((n) => n.y)) : cell.y]));
      cells.sort((a, b) => wanted.get(a) - wanted.get(b));
      settle(cells, wanted);
      // No column may stick out beyond the tallest, or the picture would grow with each sweep.
      const top = -tallest / 2;
      const bottom = tallest / 2 - cells.at(-1).offset;
      for (const cell of cells) cell.y = Math.min(Math.max(cell.y, top + cell.offset), bottom + cell.offset);
    }
  };
  for (let i = 0; i < sweeps; i++) {
    pass(columns.toReversed(), (cell) => cell.after);
    pass(columns, (cell) => cell.before);
  }
  pass(columns, (cell) => [...cell.before, ...cell.after]);
}

export const keyOf = (edge) => JSON.stringify([edge.from, edge.to]);

// layout returns the middle of each workload's left side by name, and by keyOf the cells that each edge passes from left to right.
export function layout(allEdges) {
  const sorted = allEdges.toSorted((a, b) => (keyOf(a) < keyOf(b) ? -1 : 1));
  const names = [...new Set(sorted.flatMap((e) => [e.from, e.to]))].sort();
  const edges = sorted.filter((e) => e.from !== e.to);
  const order = inOrder(names, edges);
  const place = new Map(order.map((name, i) => [name, i]));
  const links = edges.map((edge) => {
    const backwards = place.get(edge.from) > place.get(edge.to);
    return { edge, backwards, left: backwards ? edge.to : edge.from, right: backwards ? edge.from : edge.to };
  });
  const column = assignColumns(order, links);

  const sparse = [];
  const newCell = (n, isLane) => {
    const cell = { isLane, height: isLane ? laneHeight : box.height, before: [], after: [] };
    (sparse[n] ??= []).push(cell);
    return cell;
  };
  const nodes = new Map(order.map((name) => [name, newCell(column.get(name), false)]));
  // The edges to one workload share their lanes.
  const lanes = new Map();
  const routes = new Map();
  for (const { edge, backwards, left, right } of links) {
    const cells = [nodes.get(left)];
    for (let n = column.get(left) + 1; n < column.get(right); n++) {
      const key = `${n} ${right}`;
      if (!lanes.has(key)) lanes.set(key, newCell(n, true));
      cells.push(lanes.get(key));
    }
    cells.push(nodes.get(right));
    cells.slice(1).forEach((cell, i) => {
      cell.before.push(cells[i]);
      cells[i].after.push(cell);
    });
    routes.set(keyOf(edge), { cells, backwards });
  }

  const columns = sparse.filter(Boolean);
  arrange(columns);
  const all = columns.flat();
  const top = Math.min(...all.map((cell) => cell.y - cell.height / 2));
  columns.forEach((cells, n) => {
    for (const cell of cells) {
      cell.x = margin + n * (box.width + columnGap);
      cell.y = Math.round(cell.y - top + margin);
    }
  });
  const height = Math.max(...all.map((cell) => cell.y + cell.height / 2)) + margin;
  return { nodes, routes, height, width: 2 * margin + columns.length * (box.width + columnGap) - columnGap };
}
