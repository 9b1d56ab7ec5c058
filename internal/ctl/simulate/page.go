package simulate

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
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

// colours are told apart more easily than a dozen hues; past the last, lines are dashed too.
var colours = []string{"#0b5fd6", "#e08a00", "#1a9850", "#d6336c", "#7b4fd0", "#00a3b4", "#8c6239", "#868e96"}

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
}

type barChart struct {
	Title string
	Bars  []bar
}

type bar struct {
	series
	Label   string
	Percent float64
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
		p.Series = append(p.Series, series{row.Rule.Name, row.Rule.About, colours[i%len(colours)], i >= len(colours)})
	}
	p.Bars = []barChart{
		r.bars(p.Series, "p99 latency, ms", func(row *sim.Row) (float64, string) {
			return row.Latency(0.99).Seconds(), milliseconds(row.Latency(0.99))
		}),
		r.bars(p.Series, "Connections", func(row *sim.Row) (float64, string) {
			n := row.Mean(func(r *sim.Result) float64 { return float64(r.Connections) })
			return n, fmt.Sprintf("%.0f", n)
		}),
	}
	p.Plots = []plot{r.tailPlot(p.Series), r.loadPlot(p.Series)}
	layout, err := template.New("page").Parse(pageText)
	if err != nil {
		return err
	}
	return layout.Execute(out, p)
}

func (r *report) bars(all []series, title string, figure func(*sim.Row) (float64, string)) barChart {
	chart := barChart{Title: title}
	most := math.SmallestNonzeroFloat64
	for i := range r.rows {
		value, label := figure(&r.rows[i])
		chart.Bars, most = append(chart.Bars, bar{all[i], label, value}), max(most, value)
	}
	for i := range chart.Bars {
		chart.Bars[i].Percent = math.Round(chart.Bars[i].Percent/most*1000) / 10
	}
	return chart
}

// lines draws curves whose points are evenly spaced from left to right, and returns the map from a
// value to its height.
func lines(all []series, curves [][]float64) (drawn []line, low, high float64, height func(float64) float64) {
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
	// The first curve is drawn last, on top.
	for i := len(curves) - 1; i >= 0; i-- {
		var points strings.Builder
		for j, y := range curves[i] {
			fmt.Fprintf(&points, "%.1f,%g ", plotWidth*float64(j)/float64(max(1, len(curves[i])-1)), height(y))
		}
		drawn = append(drawn, line{all[i], points.String()})
	}
	return drawn, low, high, height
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
	drawn, low, high, height := lines(all, curves)
	p := plot{Title: "Latency, ms (logarithmic)", XLabel: "percentile", Lines: drawn}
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
	drawn, low, high, height := lines(all, curves)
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
