package api

import (
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/klamm-io/klamm/internal/server/stats"
)

// countErrors counts each code that a reply has, at whatever depth. It does so once, however many partitions have the
// code, and although a reply may repeat it in fields for older versions. The reply is a pointer to a struct.
func countErrors(counts *stats.API, reply any) {
	value := reflect.ValueOf(reply).Elem()
	for _, code := range codePathsOf(value.Type()).collect(value, make([]int16, 0, 8)) {
		counts.Failed(code)
	}
}

// codePaths are the fields of a struct that are error codes, or that lead to some.
type codePaths []codePath

type codePath struct {
	field int
	inner codePaths // Nil if the field is itself a code.
}

var knownCodePaths sync.Map // Of codePaths, by reflect.Type.

func codePathsOf(t reflect.Type) codePaths {
	paths, known := knownCodePaths.Load(t)
	if !known {
		paths = findCodePaths(t)
		knownCodePaths.Store(t, paths)
	}
	return paths.(codePaths)
}

func findCodePaths(t reflect.Type) (paths codePaths) {
	if t.Kind() == reflect.Slice || t.Kind() == reflect.Pointer {
		return findCodePaths(t.Elem())
	}
	if t.Kind() != reflect.Struct {
		return nil
	}
	for i := range t.NumField() {
		if f := t.Field(i); f.Type.Kind() == reflect.Int16 && strings.HasSuffix(f.Name, "ErrorCode") {
			paths = append(paths, codePath{field: i})
		} else if f.IsExported() {
			if inner := findCodePaths(f.Type); inner != nil {
				paths = append(paths, codePath{field: i, inner: inner})
			}
		}
	}
	return paths
}

// collect adds to codes those in v that it lacks.
func (paths codePaths) collect(v reflect.Value, codes []int16) []int16 {
	switch v.Kind() {
	case reflect.Int16:
		if code := int16(v.Int()); code != 0 && !slices.Contains(codes, code) {
			codes = append(codes, code)
		}
	case reflect.Pointer:
		codes = paths.collect(v.Elem(), codes)
	case reflect.Slice:
		for i := range v.Len() {
			codes = paths.collect(v.Index(i), codes)
		}
	case reflect.Struct:
		for _, path := range paths {
			codes = path.inner.collect(v.Field(path.field), codes)
		}
	}
	return codes
}
