package policy

import (
	"reflect"
	"testing"
)

// FuzzAnnotations checks that admission and the sidecar agree on every value, that a bad one changes nothing
// or fails closed, and that what is shown as the effective value means the same when it is written back.
func FuzzAnnotations(f *testing.F) {
	for i, d := range table {
		for _, seed := range []string{d.Default, "", " ON,\n", "1-2, 3", "a/b,c/*", "http:/x", "header:x", "1.5Gi", "5xx,404", "::1/64"} {
			f.Add(uint8(i), seed)
		}
	}
	f.Fuzz(func(t *testing.T, index uint8, text string) {
		d := table[int(index)%len(table)]
		own := layer(FromPod, d.Name, text)
		got, settings := resolve(d.Group, []Layer{own})
		setting := settingNamed(settings, d.Name)
		problems := Validate(OnPod, own.Annotations)
		if len(problems) != len(setting.Problems) {
			t.Fatalf("%s: %q: admission says %v, the sidecar %v", d.Name, text, problems, setting.Problems)
		}

		var same []Layer
		if len(problems) == 0 {
			same = []Layer{layer(FromPod, d.Name, setting.Value)}
		} else if d.failClosed != "" {
			same = []Layer{layer(FromPod, d.Name, d.failClosed)}
		}
		if want, _ := resolve(d.Group, same); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %q gives %+v, but %v gives %+v", d.Name, text, got, same, want)
		}
		for _, share := range []float64{got.TrafficShare, got.Balancing.PanicThreshold, got.Balancing.RetryBudget} {
			if !(0 <= share && share <= 1) {
				t.Errorf("%s: %q gives the share %v", d.Name, text, share)
			}
		}
		if min(int64(got.Timeout), int64(got.Balancing.Window), int64(got.CPU), int64(got.Memory), int64(got.MemoryLimit)) < 0 {
			t.Errorf("%s: %q gives a negative amount: %+v", d.Name, text, got)
		}
	})
}
