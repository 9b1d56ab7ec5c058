package simulate

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/ctl/sim"
)

//go:embed page.html
var pageText string

// A plot's drawing area, in the units of its SVG.
const (
	plotWidth  = 480
	plotHeight = 280
	// tailNines is how far the latency plot goes: to 99.9%.
	tailNines = 3
)

// colours has one for each baseline and a few to spare. Past the last, lines are dashed too.
var colours = []string{
	"#0b5fd6", "#e6194b", "#1a9850", "#e08a00", "#911eb4", "#00a3b4", "#8c6239", "#f032e6",
	"#868e96", "#808000", "#ff9aa8", "#7fb8ff", "#8fd14f", "#b89cf0", "#e0c400", "#a02020",
}

// failingShare is the share of failed requests beyond which a rule has no p99, since one request in a hundred never succeeds.
const failingShare = 0.01

type page struct {
	Fleet, Summary, Legend string
	Table                  [][]string
	Series                 []series
	Bars                   []barChart
	Plots                  []plot
}

type series struct {
	Name, About, Colour string
	Dashed              bool
	// Width is that of its lines. Ours are wider than the baselines', and the default is widest, so that it shows on
	// both sides of a line that was asked for and runs along it.
	Width float64
}

type barChart struct {
	Title string
	Bars  []bar
}

type bar struct {
	series
	Label   string
	Percent float64
	// Failing marks a figure that leaves too many failed requests out to be compared.
	Failing bool
}

type plot struct {
	Title, XLabel  string
	XTicks, YTicks []tick
	Lines          []line
}

type tick struct {
	At    float64
	Label string
}

type line struct {
	series
	Points string
}

func (r *report) writePage(out io.Writer) error {
	p := page{Fleet: r.fleet.String(), Summary: r.summary(), Legend: legend, Table: r.cells()}
	for i, row := range r.rows {
		width := 1.5
		if i == 0 {
			width = 6
		} else if i <= r.compared {
			width = 2.5
		}
		p.Series = append(p.Series, series{row.Rule.Name, row.Rule.About, colours[i%len(colours)], i >= len(colours), width})
	}
	if slices.ContainsFunc(r.rows, func(row sim.Row) bool { return failedShare(&row) > 0 }) {
		p.Bars = append(p.Bars, r.bars(p.Series, "Failed requests", func(row *sim.Row) (float64, string) {
			return failedShare(row), fmt.Sprintf("%.1f%%", 100*failedShare(row))
		}))
	}
	p.Bars = append(p.Bars, r.latencyBars(p.Series), r.bars(p.Series, "Connections", func(row *sim.Row) (float64, string) {
		n := row.Mean(func(r *sim.Result) float64 { return float64(r.Connections) })
		return n, fmt.Sprintf("%.0f", n)
	}))
	p.Plots = []plot{r.tailPlot(p.Series), r.loadPlot(p.Series)}
	layout, err := template.New("page").Parse(pageText)
	if err != nil {
		return err
	}
	return layout.Execute(out, p)
}

func failedShare(row *sim.Row) float64 {
	return row.Mean(func(r *sim.Result) float64 { return r.Failed })
}

// latencyBars gives a rule that fails many requests the longest bar. Its other requests are quick only because the failed ones load no backend.
func (r *report) latencyBars(all []series) barChart {
	chart := r.bars(all, "p99 latency, ms", func(row *sim.Row) (float64, string) {
		return row.Latency(0.99).Seconds(), milliseconds(row.Latency(0.99))
	})
	for i := range r.rows {
		if share := failedShare(&r.rows[i]); share > failingShare {
			b := &chart.Bars[i]
			b.Failing, b.Percent, b.Label = true, 100, fmt.Sprintf("%.1f%% failed", 100*share)
		}
	}
	return chart
}

func (r *report) bars(all []series, title string, figure func(*sim.Row) (float64, string)) barChart {
	chart := barChart{Title: title}
	most := math.SmallestNonzeroFloat64
	for i := range r.rows {
		value, label := figure(&r.rows[i])
		chart.Bars, most = append(chart.Bars, bar{series: all[i], Label: label, Percent: value}), max(most, value)
	}
	for i := range chart.Bars {
		chart.Bars[i].Percent = math.Round(chart.Bars[i].Percent/most*1000) / 10
	}
	return chart
}

// lines draws curves whose points are evenly spaced from left to right, and returns the map from a
// value to its height. The first ours of them are Outrigger's.
func lines(all []series, ours int, curves [][]float64) (drawn []line, low, high float64, height func(float64) float64) {
	low, high = math.Inf(1), math.Inf(-1)
	for _, curve := range curves {
		for _, y := range curve {
			low, high = min(low, y), max(high, y)
		}
	}
	if low > high {
		low, high = 0, 1
	}
	margin := max((high-low)/20, 0.01)
	low, high = low-margin, high+margin
	height = func(y float64) float64 { return math.Round(plotHeight*(high-y)/(high-low)*10) / 10 }
	for i := range curves {
		var points strings.Builder
		for j, y := range curves[i] {
			fmt.Fprintf(&points, "%.1f,%g ", plotWidth*float64(j)/float64(max(1, len(curves[i])-1)), height(y))
		}
		drawn = append(drawn, line{all[i], points.String()})
	}
	// Later lines cover earlier ones. The baselines go first, then the default, and those that were asked for on top.
	return slices.Concat(drawn[ours:], drawn[:ours]), low, high, height
}

func (r *report) tailPlot(all []series) plot {
	const steps = 54
	first := math.Log10(2)
	curves := make([][]float64, len(r.rows))
	for i := range r.rows {
		for step := range steps + 1 {
			nines := first + (tailNines-first)*float64(step)/steps
			if latency := r.rows[i].Latency(1 - math.Pow(10, -nines)); latency > 0 {
				curves[i] = append(curves[i], math.Log10(float64(latency)))
			}
		}
	}
	drawn, low, high, height := lines(all, 1+r.compared, curves)
	p := plot{Title: "Latency of the requests that succeeded, ms (logarithmic)", XLabel: "percentile", Lines: drawn}
	for i, nines := range []float64{first, 1, 2, tailNines} {
		p.XTicks = append(p.XTicks, tick{math.Round(plotWidth * (nines - first) / (tailNines - first)), []string{"50", "90", "99", "99.9"}[i]})
	}
	for decade := math.Floor(low); decade < high; decade++ {
		for _, digit := range []float64{1, 2, 5} {
			if y := decade + math.Log10(digit); low <= y && y <= high {
				ms := digit * math.Pow(10, decade) / float64(time.Millisecond)
				p.YTicks = append(p.YTicks, tick{height(y), fmt.Sprintf("%.6g", ms)})
			}
		}
	}
	return p
}

func (r *report) loadPlot(all []series) plot {
	curves := make([][]float64, len(r.rows))
	for i, row := range r.rows {
		curves[i] = row.Results[0].Load
	}
	drawn, low, high, height := lines(all, 1+r.compared, curves)
	p := plot{
		Title: "Requests served, over the mean (first seed)", XLabel: "backends", Lines: drawn,
		XTicks: []tick{{0, "busiest"}, {plotWidth, "idlest"}},
	}
	step := math.Pow(10, math.Floor(math.Log10((high-low)/2)))
	for (high-low)/step > 8 {
		step *= 2
	}
	for n := max(0, math.Ceil(low/step)); n*step <= high; n++ {
		p.YTicks = append(p.YTicks, tick{height(n * step), fmt.Sprintf("%.4g", n*step)})
	}
	return p
}
