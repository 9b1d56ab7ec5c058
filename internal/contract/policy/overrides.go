package policy

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/outrigger-mesh/outrigger/lb"
)

// Overrides holds the call settings that xDS states for a route or a cluster. A nil field is not stated, so a
// weaker layer decides. The values mean what they do in Call: zero is off, and a share runs from 0 to 1.
type Overrides struct {
	Balancer       *lb.Algorithm
	HashKey        *HashKey
	HashRing       *lb.Ring
	HashLoadFactor *float64
	SlowStart      *time.Duration
	EjectAfter     *int
	PanicThreshold *float64
	Timeout        *time.Duration
	RetryOn        *RetryOn
	Retries        *int
	RetryBudget    *float64
	MaxInFlight    *int
	PreferZone     *bool
}

// MaxRetries is the most that Call.Retries may be.
const MaxRetries = 100

// Validate returns an error if a value is outside the range that its annotation allows.
func (o Overrides) Validate() error {
	switch {
	case outside(o.HashLoadFactor, 1, maxCount) && *o.HashLoadFactor != 0:
		return errors.New("hash-load-factor: want at least 1")
	case outside(o.SlowStart, 0, math.MaxInt64):
		return errors.New("slow-start: the duration is negative")
	case outside(o.Timeout, 0, math.MaxInt64):
		return errors.New("timeout: the duration is negative")
	case outside(o.EjectAfter, 0, maxCount):
		return errors.New("eject-after: the number is out of range")
	case outside(o.MaxInFlight, 0, maxCount):
		return errors.New("max-in-flight: the number is out of range")
	case outside(o.Retries, 0, MaxRetries):
		return fmt.Errorf("retries: want a number from 0 to %d", MaxRetries)
	case outside(o.PanicThreshold, 0, 1):
		return errors.New("panic-threshold: want a percentage from 0 to 100")
	case outside(o.RetryBudget, math.SmallestNonzeroFloat64, 1):
		return errors.New("retry-budget: want a percentage above 0, up to 100")
	case o.RetryOn != nil && slices.ContainsFunc(o.RetryOn.Statuses, func(status int) bool { return status < 400 || status > 599 }):
		return errors.New("retry-on: want a status from 400 to 599")
	}
	return nil
}

// outside reports whether a value is stated and not in the range. NaN is in no range.
func outside[T int | float64 | time.Duration](value *T, least, most T) bool {
	if value == nil {
		return false
	}
	inside := least <= *value && *value <= most
	return !inside
}

// Annotations spells the stated values as the annotations that would set them. It is nil if there are none.
func (o Overrides) Annotations() Annotations {
	var spelt Annotations
	for name, binding := range overridable {
		text, stated := binding.apply(&o, &Call{})
		if !stated {
			continue
		}
		if spelt == nil {
			spelt = Annotations{}
		}
		spelt[Prefix+name] = text
	}
	return spelt
}

// ParseOverrides is the inverse of Overrides.Annotations. It leaves out values that are not valid.
func ParseOverrides(annotations Annotations) Overrides {
	var overrides Overrides
	for name, binding := range overridable {
		text, stated := annotations[Prefix+name]
		if !stated {
			continue
		}
		definition, _ := Lookup(Prefix + name)
		var parsed values
		if err := definition.set(&parsed, text); err == nil {
			binding.take(&overrides, &parsed.Call)
		}
	}
	return overrides
}

// binding ties a field of Overrides to the field of Call that it sets.
type binding struct {
	// apply copies a stated value into a Call, and returns it as its annotation would spell it.
	apply func(from *Overrides, into *Call) (text string, stated bool)
	// take copies the other way.
	take func(into *Overrides, from *Call)
}

func bind[T any](fields func(*Overrides, *Call) (**T, *T), spell func(T) string) binding {
	return binding{
		apply: func(from *Overrides, into *Call) (string, bool) {
			override, value := fields(from, into)
			if *override == nil {
				return "", false
			}
			*value = **override
			return spell(*value), true
		},
		take: func(into *Overrides, from *Call) {
			override, value := fields(into, from)
			*override = new(*value)
		},
	}
}

// overridable has a binding for each field of Overrides, by the name of its annotation.
var overridable = map[string]binding{
	"balancer": bind(func(o *Overrides, c *Call) (**lb.Algorithm, *lb.Algorithm) {
		return &o.Balancer, &c.Balancing.Algorithm
	}, wordOf(balancers)),
	"hash-key": bind(func(o *Overrides, c *Call) (**HashKey, *HashKey) {
		return &o.HashKey, &c.HashKey
	}, spellHashKey),
	"hash-ring": bind(func(o *Overrides, c *Call) (**lb.Ring, *lb.Ring) {
		return &o.HashRing, &c.Balancing.Ring
	}, wordOf(rings)),
	"hash-load-factor": bind(func(o *Overrides, c *Call) (**float64, *float64) {
		return &o.HashLoadFactor, &c.Balancing.HashLoadFactor
	}, offIfZero(spellDecimal)),
	"slow-start": bind(func(o *Overrides, c *Call) (**time.Duration, *time.Duration) {
		return &o.SlowStart, &c.Balancing.SlowStart
	}, offIfZero(time.Duration.String)),
	"eject-after": bind(func(o *Overrides, c *Call) (**int, *int) {
		return &o.EjectAfter, &c.Balancing.EjectAfter
	}, offIfZero(strconv.Itoa)),
	"panic-threshold": bind(func(o *Overrides, c *Call) (**float64, *float64) {
		return &o.PanicThreshold, &c.Balancing.PanicThreshold
	}, spellPercent),
	"timeout": bind(func(o *Overrides, c *Call) (**time.Duration, *time.Duration) {
		return &o.Timeout, &c.Timeout
	}, offIfZero(time.Duration.String)),
	"retry-on": bind(func(o *Overrides, c *Call) (**RetryOn, *RetryOn) {
		return &o.RetryOn, &c.RetryOn
	}, spellRetryOn),
	"retries": bind(func(o *Overrides, c *Call) (**int, *int) {
		return &o.Retries, &c.Retries
	}, strconv.Itoa),
	"retry-budget": bind(func(o *Overrides, c *Call) (**float64, *float64) {
		return &o.RetryBudget, &c.Balancing.RetryBudget
	}, offIfZero(spellPercent)),
	"max-in-flight": bind(func(o *Overrides, c *Call) (**int, *int) {
		return &o.MaxInFlight, &c.MaxInFlight
	}, offIfZero(strconv.Itoa)),
	"zone": bind(func(o *Overrides, c *Call) (**bool, *bool) {
		return &o.PreferZone, &c.Balancing.PreferZone
	}, wordOf([]choice[bool]{{"prefer", true}, {"off", false}})),
}

func wordOf[T comparable](choices []choice[T]) func(T) string {
	return func(value T) string {
		return choices[slices.IndexFunc(choices, func(c choice[T]) bool { return c.value == value })].word
	}
}

func offIfZero[T int | float64 | time.Duration](spell func(T) string) func(T) string {
	return func(value T) string {
		if value == 0 {
			return "off"
		}
		return spell(value)
	}
}

func spellDecimal(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }

// spellPercent rounds to single precision, since 100 times 0.07 is 7.000000000000001.
func spellPercent(share float64) string {
	if percent := float32(100 * share); percent != 0 {
		return strconv.FormatFloat(float64(percent), 'f', -1, 32) + "%"
	}
	return spellDecimal(100*share) + "%"
}

func spellHashKey(key HashKey) string {
	return strings.TrimSuffix(wordOf(hashSources)(key.Source)+":"+key.Name, ":")
}

func spellRetryOn(on RetryOn) string {
	var words []string
	gateway := slices.Contains(on.Statuses, 502) && slices.Contains(on.Statuses, 503) && slices.Contains(on.Statuses, 504)
	if gateway {
		words = append(words, "gateway-error")
	}
	for _, status := range on.Statuses {
		if !gateway || status < 502 || status > 504 {
			words = append(words, strconv.Itoa(status))
		}
	}
	for i, name := range grpcFailures {
		if on.GRPCCodes&(1<<(i+1)) != 0 {
			words = append(words, name)
		}
	}
	if on.ServerError {
		words = append(words, "5xx")
	}
	if on.Reset {
		words = append(words, "reset")
	}
	if len(words) == 0 {
		return "none"
	}
	slices.Sort(words)
	if on.NonIdempotent {
		words = append(words, "non-idempotent")
	}
	return strings.Join(words, ",")
}
