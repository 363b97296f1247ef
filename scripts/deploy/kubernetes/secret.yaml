# Put the line that `bitfront keygen` writes in place of the text below, which both programs refuse.
# Or leave this file out, and run: kubectl create secret generic bitfront --from-file=cluster.key
apiVersion: v1
kind: Secret
metadata:
  name: bitfront
stringData:
  cluster.key: replace this
