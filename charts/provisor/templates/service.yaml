apiVersion: v1
kind: Service
metadata:
  {{- include "provisor.metadata" (list . "") | nindent 2 }}
spec:
  selector:
    {{- include "provisor.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
    {{- if eq (include "provisor.gateMethod" .) "webhook" }}
    - {name: webhook, port: 443, targetPort: webhook}
    {{- end }}
