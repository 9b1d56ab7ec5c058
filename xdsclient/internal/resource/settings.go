package resource

import (
	"errors"
	"math"
	"strconv"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
)

const off = "off"

// settings spells standard fields as annotations, so that one table resolves policy from every source.
type settings policy.Annotations

func (s settings) set(name, value string) { s[policy.Prefix+name] = value }

// setCount takes zero, and counts too large to be meant as a limit, for off.
func (s settings) setCount(name string, count uint32) {
	if count == 0 || count >= math.MaxInt32 {
		s.set(name, off)
		return
	}
	s.set(name, strconv.Itoa(int(count)))
}

func (s settings) setDuration(name string, duration time.Duration) {
	if duration == 0 {
		s.set(name, off)
		return
	}
	s.set(name, duration.String())
}

func (s settings) setPercent(name string, percent float64) {
	s.set(name, strconv.FormatFloat(percent, 'f', -1, 64)+"%")
}

// checked returns the annotations, or why the data path could not apply them.
func (s settings) checked() (policy.Annotations, error) {
	if len(s) == 0 {
		return nil, nil
	}
	_, resolved := policy.ResolveCall(policy.Layer{Source: policy.FromXDS, Annotations: policy.Annotations(s)})
	for _, setting := range resolved {
		if len(setting.Problems) != 0 {
			return nil, errors.New(setting.Name + ": " + setting.Problems[0])
		}
	}
	return policy.Annotations(s), nil
}
